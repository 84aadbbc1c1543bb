// Render why an attempt passed or failed: its causes, the missing calls, expected and actual values, and the checks.
function verdictView(attempt) {
  const line = (look, word, text) => element("p", `check ${look}`, element("strong", "", word), " ", element("span", "searched", text));
  const causes = attempt.causes.map(([text, isCritical]) =>
    element("li", "cause", element("span", "searched", text), isCritical && [" ", badge("critical")]),
  );
  const facts = Object.entries(attempt.facts).map(([name, text]) =>
    element("div", "", element("dt", "", name), element("dd", "", text)),
  );
  return element(
    "div",
    "verdict",
    attempt.error && line("unmet", "System error", attempt.error),
    causes.length > 0 && element("ul", "why", causes),
    attempt.missing.map((call) => line("unmet missing", "Missing call", element("code", "", call))),
    attempt.findings.length > 0 && findingsTable(attempt.findings),
    attempt.checks.map(([held, text]) => line(held ? "" : "unmet", held ? "Held" : "Not met", text)),
    facts.length > 0 && element("dl", "facts", facts),
  );
}

function findingsTable(findings) {
  const headings = ["what differs", "expected", "actual"].map((text) => element("th", "", text));
  const rows = findings.map(([kind, place, ...values]) =>
    element(
      "tr",
      "",
      element("th", "searched", element("strong", "", kind), " ", place),
      values.map((value) => element("td", "searched", value)),
    ),
  );
  return element("table", "findings", element("thead", "", element("tr", "", headings)), element("tbody", "", rows));
}
