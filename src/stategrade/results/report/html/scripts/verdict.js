// Render why an attempt passed or failed: expected and actual values, checks, and a few facts.
function verdictView(attempt) {
  const line = (met, word, text) => element("p", met ? "check" : "check unmet", element("strong", "", word), " ", text);
  const facts = Object.entries(attempt.facts).map(([name, text]) =>
    element("div", "", element("dt", "", name), element("dd", "", text)),
  );
  return element(
    "div",
    "",
    attempt.error && line(false, "System error", attempt.error),
    attempt.findings.length > 0 && findingsTable(attempt.findings),
    attempt.checks.map(([held, text]) => line(held, held ? "Held" : "Not met", text)),
    facts.length > 0 && element("dl", "facts", facts),
  );
}

function findingsTable(findings) {
  const headings = ["in the records", "expected", "actual"].map((text) => element("th", "", text));
  const rows = findings.map(([kind, place, ...values]) =>
    element(
      "tr",
      "",
      element("th", "", element("strong", "", kind), " ", place),
      values.map((value) => element("td", "", value)),
    ),
  );
  return element("table", "findings", element("thead", "", element("tr", "", headings)), element("tbody", "", rows));
}
