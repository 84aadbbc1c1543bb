// Keep what the reader sees in the URL fragment, such as #search=refund&task=ID&attempt=3. Views change only through it.
// An entry of the history has `overPage` if it only adds an open attempt to the entry before it.
const ATTEMPT_PARTS = ["pair", "task", "attempt", "view"];

const parseAddress = (hash) => Object.fromEntries([...new URLSearchParams(hash.slice(1))].filter(([, part]) => part));
const withoutAttempt = (parts) => Object.fromEntries(Object.entries(parts).filter(([name]) => !ATTEMPT_PARTS.includes(name)));
const formatAddress = (parts) => String(new URLSearchParams(Object.entries(parts).filter(([, part]) => part)));

const addressListeners = [];
let address = parseAddress(location.hash);
let afterGoingBack = null; // the moves that wait for the browser to go back

function onAddress(listener) {
  addressListeners.push(listener);
  listener();
}

function announceAddress(parts = parseAddress(location.hash)) {
  address = parts;
  for (const listener of addressListeners) listener();
}

const liesOverPage = (parts) =>
  "task" in parts && !("task" in address) && formatAddress(withoutAttempt(parts)) === formatAddress(address);

function goTo(parts, { replace = false } = {}) {
  if (afterGoingBack) return void afterGoingBack.push(() => goTo(parts, { replace }));
  const fragment = formatAddress(parts);
  if (fragment === formatAddress(address)) return;
  const url = location.href.split("#")[0] + (fragment && `#${fragment}`);
  if (replace) history.replaceState({ overPage: "task" in parts && history.state?.overPage }, "", url);
  else history.pushState({ overPage: liesOverPage(parts) }, "", url);
  announceAddress();
}

// Closing goes back, so that the attempts that were read leave no entries for Back to pass through.
function leaveAttempt() {
  if (afterGoingBack || !("task" in address)) return;
  if (!history.state?.overPage) return goTo(withoutAttempt(address), { replace: true });
  afterGoingBack = [];
  history.back();
  announceAddress(withoutAttempt(address));
}

addEventListener("popstate", () => {
  if (!history.state) history.replaceState({ overPage: liesOverPage(parseAddress(location.hash)) }, "");
  const waiting = afterGoingBack ?? [];
  afterGoingBack = null;
  if (!waiting.length) announceAddress();
  for (const move of waiting) move();
});
history.replaceState(history.state ?? {}, "");

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const parts = parseAddress(link.hash);
  if (formatAddress(parts)) {
    event.preventDefault();
    goTo(parts);
    if (!("task" in parts)) document.getElementById("filters").scrollIntoView();
  } else if (formatAddress(address)) {
    event.preventDefault(); // a section's own address would drop the filters
    document.getElementById(link.hash.slice(1)).scrollIntoView();
  }
});
