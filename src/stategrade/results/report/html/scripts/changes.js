// Render changed rows, and beside them the requests and mails that were sent to services.
const CHANGE_WORDS = { added: "Added to", changed: "Changed in", deleted: "Deleted from", request: "Sent to", mail: "Mail sent through" };
const isSent = (change) => change.kind === "request" || change.kind === "mail";

function changesView(changes) {
  const groups = [changes.filter((change) => !isSent(change)), changes.filter(isSent)].filter((group) => group.length);
  return groups.length > 0 && element("div", "effects", groups.map((group) => element("div", "", group.map(changeView))));
}

function changeView(change) {
  const shown = (value) => (change.kind === "mail" && value.startsWith('"') ? value.slice(1, -1) : valueView(value));
  const fields = change.fields.map(([name, value, old]) =>
    element("p", "field", element("span", "quiet", name), " ", old && [element("del", "", valueView(old)), " → "], shown(value), "\n"),
  );
  return element(
    "div",
    `change searched ${isSent(change) ? "sent" : ""} ${change.kind}`,
    element("p", "change-head", `${CHANGE_WORDS[change.kind]} `, element("strong", "", change.table), " ", change.head && element("code", "", change.head), "\n"),
    element("div", "fields", fields),
    change.text && element("p", "body", change.text),
  );
}
