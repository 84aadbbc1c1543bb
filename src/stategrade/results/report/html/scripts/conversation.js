// Render an attempt: its verdict, and its conversation alone or next to the most similar pass.
const leftOut = (what) => remark(`${what} was left out to keep this file small. stategrade show prints it.`);

function attemptView(pack, attempt, firstView = "conversation") {
  if (!attempt) return leftOut("This attempt");
  const hasPass = attempt.beside?.pairs.length > 0;
  if (!attempt.steps && !hasPass) {
    return [verdictView(attempt), attempt.leftOut ? leftOut("Its conversation") : remark("No conversation was recorded.")];
  }
  const views = {
    ...(attempt.steps && { conversation: ["Conversation", () => conversationView(pack, attempt)] }),
    ...(hasPass && { beside: ["Beside a pass", () => divergenceView(pack, attempt)] }),
    ...(stepsOf(pack, attempt).some((step) => step.blocks) && { plain: ["Plain text", () => conversationView(pack, attempt, true)] }),
  };
  const chosen = [address.view, firstView, ...Object.keys(views)].find((name) => Object.hasOwn(views, name));
  const switches = Object.entries(views).map(([name, [label]]) =>
    switchButton(label, name === chosen, { view: name === firstView ? "" : name }),
  );
  const content = views[chosen][1]();
  const marked = content.querySelector(".diverges") ?? content.querySelector(".blamed");
  const way = marked?.matches(".diverges") ? "where they diverge" : `the ${marked?.matches(".agent") ? "reply" : "call"} to blame`;
  const jump = marked && button(`Go to ${way}`, "jump", () => marked.scrollIntoView({ block: "center" }));
  return [verdictView(attempt), element("div", "views", switches.length > 1 && switches, jump), content];
}

function switchButton(label, isPressed, parts) {
  const made = button(label, "", () => goTo({ ...address, ...parts }, { replace: true }));
  made.setAttribute("aria-pressed", isPressed);
  return made;
}

function conversationView(pack, attempt, isPlain = false) {
  const steps = stepsOf(pack, attempt).map((step) => stepView("li", isPlain ? { ...step, blocks: null } : step));
  const changes = changesView(netChangesOf(pack, attempt));
  return element(
    "div",
    "",
    element("ol", "conversation", steps),
    changes && element("section", "outcome", element("h3", "", "What it left behind"), changes),
  );
}

function divergenceView(pack, failed) {
  const { key, pairs, at } = failed.beside;
  const attempts = [pack.attempts[key], failed];
  const sides = attempts.map((attempt) => stepsOf(pack, attempt));
  const heads = attempts.map(({ run, number, status, steps }) =>
    element("p", "", run ? `${run}, attempt ${number} ` : `Attempt ${number} `, badge(status), !steps && " has no recorded conversation"),
  );
  const rows = pairs.map(([left, right, same], position) => {
    const steps = [sides[0][left], sides[1][right]];
    const [look, note] = position === at ? ["diverges", "They diverge here"] : same ? [""] : ["differs", "Differs"];
    return element(
      "div",
      `pair ${look} ${!look && steps[0]?.id === steps[1]?.id ? "equal" : ""}`,
      note && element("p", "pair-note", note),
      steps.map((step, side) =>
        element("div", `side ${side ? "of-failure" : "of-pass"}`, step ? stepView("div", step, look && steps[1 - side]) : element("p", "absent", "no such step")),
      ),
    );
  });
  return element("div", "", element("div", "pair heads", heads), rows);
}

function stepView(tag, step, counterpart) {
  const blame = step.blame && element("p", "blame", step.blame);
  const labelled = (look, label, ...content) =>
    element(tag, `step ${look} ${blame ? "blamed" : ""}`, element("span", "who", label), element("div", "", blame, content));
  if ("tool" in step) {
    const result = foldedText(step.error ? "result refused" : "result", step.error ? "error: " : "result: ", step.result);
    return labelled("", `${step.byUser ? "user's " : ""}call ${step.number}`, callView(step, counterpart), result, changesView(step.changes));
  }
  if (step.who !== "user" && step.who !== "agent") {
    return labelled(step.who === "note" ? "" : step.who, step.who, foldedText("aside", "", step.text));
  }
  return labelled(step.who, step.who, element("div", "said searched", step.blocks?.map(markdownView) ?? step.text));
}

// A long call has a line for each argument. If the counterpart calls the same tool, those that differ are marked.
function callView(step, counterpart) {
  const others = counterpart?.tool === step.tool ? new Map(counterpart.arguments) : null;
  const given = step.arguments.map(([name, value], position) =>
    element(
      others && others.get(name) !== value ? "mark" : "span",
      "argument",
      element("span", "quiet", `${name}=`),
      valueView(value),
      position < step.arguments.length - 1 && ", ",
    ),
  );
  const look = formatCall(step).length > LONGEST_LINE ? "long" : "";
  return element("p", `call searched ${look}`, element("strong", "", step.tool), "(", element("wbr"), given, ")");
}

function formatCall(step) {
  return `${step.tool}(${step.arguments.map((argument) => argument.join("=")).join(", ")})`;
}
