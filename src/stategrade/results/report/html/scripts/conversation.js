// Render an attempt's conversation, alone or next to the most similar passing attempt.
const LONGEST_UNFOLDED = 100;
const LONGEST_PREVIEW = 200;

function conversationView(pack, number) {
  const changes = pack.attempts[number].changes ?? [];
  return element(
    "ol",
    "conversation",
    stepsOf(pack, number).map((step) => stepView("li", step)),
    changes.length > 0 && labelledStep("li", "", "changed", changes.map(changeView)),
  );
}

function divergenceView(pack, number) {
  const { number: passed, pairs, at } = pack.attempts[number].beside;
  const sides = [stepsOf(pack, passed), stepsOf(pack, number)];
  const head = (which, status) => element("p", "", `Attempt ${which} `, badge(status));
  const rows = pairs.map(([left, right, same], position) => {
    const steps = [sides[0][left], sides[1][right]];
    const [look, note] = position === at ? ["diverges", "They diverge here"] : same ? [""] : ["differs", "Differs"];
    return element(
      "div",
      `pair ${look}`,
      note && element("p", "pair-note", note),
      steps.map((step, side) =>
        step ? stepView("div", step, look && steps[1 - side]) : element("p", "absent", "no such step"),
      ),
    );
  });
  return element("div", "", element("div", "pair heads", head(passed, "passed"), head(number, "failed")), rows);
}

function stepView(tag, step, counterpart) {
  if (!("tool" in step)) {
    const isSpoken = step.who === "user" || step.who === "agent";
    const text = isSpoken ? element("p", "said", step.text) : foldedText("aside", "", step.text);
    return labelledStep(tag, step.who === "note" ? "" : step.who, step.who, text);
  }
  return labelledStep(tag, step.blamed ? "blamed" : "", `${step.byUser ? "user's " : ""}call ${step.number}`, [
    callView(step, counterpart),
    foldedText(step.error ? "result refused" : "result", step.error ? "error: " : "result: ", step.result),
    ...step.changes.map(changeView),
  ]);
}

function labelledStep(tag, look, label, content) {
  return element(tag, `step ${look}`, element("span", "who", label), element("div", "", content));
}

// If the counterpart calls the same tool, highlight the arguments that differ.
function callView(step, counterpart) {
  const others = counterpart?.tool === step.tool ? new Map(counterpart.arguments) : null;
  const given = step.arguments.flatMap(([name, value], position) => [
    position > 0 && ", ",
    element(others && others.get(name) !== value ? "mark" : "span", "", `${name}=${value}`),
  ]);
  const blame = step.blamed ? [badge("failed", "to blame"), element("span", "aside", " what it wrote is wrong at the end")] : [];
  return element("p", "call", element("strong", "", step.tool), "(", given, ")", ...blame);
}

function changeView(text) {
  return element("p", "change", text);
}

function foldedText(classes, label, text) {
  if (text.length <= LONGEST_UNFOLDED) return element("p", classes, label, text);
  const summary = element("summary", "", label, element("span", "", text.slice(0, LONGEST_PREVIEW)));
  return element("details", classes, summary, element("p", "", text));
}
