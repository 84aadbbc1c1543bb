// Show what the address names in a dialog. The page supplies the items, which are squares of the grid or links to tasks:
//   find()            the item in the address, or a sentence that says why there is none
//   list(item)        the items that Previous and Next go through, and `scope(item)` says what they are
//   addressOf(item), packOf(item), heading(item)
//   render(pack, item)   the attempt that is shown, and its view
//   focus(item)       after the dialog has closed
// It returns a function to call when the list has changed.
function setUpViewer(page) {
  const [viewer, title, place, body, nextMatch, previous, next, close] = (
    "viewer viewer-title viewer-place viewer-body next-match previous next close"
  ).split(" ").map((id) => document.getElementById(id));
  const steppers = new Map([[previous, -1], [next, 1]]);
  const pageTitle = document.title;
  let current = null;
  let shownAddress = null;
  let opener = null;
  let matches = [];

  function followAddress() {
    const wanted = "task" in address ? formatAddress(address) : null;
    if (wanted === shownAddress) return;
    shownAddress = wanted;
    if (wanted) return show(page.find());
    viewer.close();
    document.title = pageTitle;
    if (opener?.matches("a:not([data-pack])")) opener.focus();
    else if (current) page.focus(current);
    current = null;
  }

  async function show(found) {
    const [asked, focusedText] = [shownAddress, body.contains(document.activeElement) && document.activeElement.textContent];
    const isSame = found === current;
    current = typeof found === "string" ? null : found;
    if (focusedText) body.focus();
    if (!isSame) {
      title.replaceChildren(element("span", "task", current ? page.heading(current) : "Not in this report"));
      body.replaceChildren(current ? "" : element("p", "", found));
    }
    nextMatch.hidden = true;
    updateSteppers();
    if (!viewer.open) {
      opener = document.activeElement;
      viewer.showModal();
    }
    if (!current) return;
    const [attempt, view] = await unpack(page.packOf(found)).then(
      (pack) => page.render(pack, found),
      () => [null, remark("This attempt cannot be unpacked. The file may have been cut short.")],
    );
    if (asked !== shownAddress) return;
    const request = attempt?.request && element("span", "request", attempt.request);
    title.replaceChildren(element("span", "task", page.heading(found)), " ", request || "");
    document.title = `${title.firstChild.textContent} · ${pageTitle}`;
    const content = element("div", "", view);
    matches = address.search?.trim() ? markMatches(content, address.search, address.in) : [];
    nextMatch.hidden = !matches.length;
    nextMatch.textContent = `${matches.length.toLocaleString("en")} ${matches.length === 1 ? "match" : "matches"} ↓`;
    body.replaceChildren(content);
    if (isSame) [...body.querySelectorAll("button")].find((each) => each.textContent === focusedText)?.focus();
  }

  function updateSteppers() {
    const items = current ? page.list(current) : [];
    for (const [stepper, direction] of steppers) {
      stepper.setAttribute("aria-disabled", !(current && neighbour(items, current, direction)));
    }
    const position = (items.indexOf(current) + 1).toLocaleString("en");
    place.textContent = items.includes(current) ? `${position} of ${page.scope(current, items.length)}` : "";
  }

  function step(direction) {
    const item = current && neighbour(page.list(current), current, direction);
    if (item) goTo({ ...withoutAttempt(address), ...page.addressOf(item), view: address.view }, { replace: true });
  }

  for (const [stepper, direction] of steppers) stepper.addEventListener("click", () => step(direction));
  close.addEventListener("click", leaveAttempt);
  nextMatch.addEventListener("click", () => {
    const shown = matches.filter((mark) => mark.getClientRects().length);
    const last = shown.findIndex((mark) => mark.matches(".current"));
    shown.forEach((mark, position) => mark.classList.toggle("current", position === (last + 1) % shown.length));
    body.querySelector(".current")?.scrollIntoView({ block: "center" });
  });
  viewer.addEventListener("keydown", (event) => {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (direction && !(event.altKey || event.ctrlKey || event.metaKey || event.shiftKey)) step(direction);
  });
  viewer.addEventListener("cancel", (event) => {
    event.preventDefault();
    leaveAttempt();
  });
  // The second half of a double-click lands on whatever the first half has opened or uncovered.
  let wasOpen = false;
  for (const kind of ["mousedown", "click"]) {
    const guard = (event) => {
      if (kind === "mousedown" && event.detail <= 1) wasOpen = viewer.open;
      if (event.detail > 1 && wasOpen !== viewer.open) {
        event.preventDefault();
        event.stopPropagation();
      } else if (kind === "mousedown" && event.target === viewer) {
        event.preventDefault();
        leaveAttempt(); // the backdrop
      }
    };
    addEventListener(kind, guard, true);
  }
  onAddress(followAddress);
  return updateSteppers;
}

// Return the item before (-1) or after (1) a node, which need not be among the items.
function neighbour(items, node, direction) {
  if (items.includes(node)) return items[items.indexOf(node) + direction];
  const follows = (other) => node.compareDocumentPosition(other) & Node.DOCUMENT_POSITION_FOLLOWING;
  return direction > 0 ? items.find(follows) : items.findLast((other) => !follows(other));
}
