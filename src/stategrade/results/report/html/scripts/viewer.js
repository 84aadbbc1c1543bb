// Show an attempt in a dialog. The URL fragment, #task=ID&attempt=N, always names the open attempt.
{
  const viewer = document.getElementById("viewer");
  const body = document.getElementById("viewer-body");
  const steppers = new Map([
    [document.getElementById("previous"), -1],
    [document.getElementById("next"), 1],
  ]);
  let current = null;
  let openedFromGrid = false;

  const addressOf = (cell) =>
    `#${new URLSearchParams({ task: rowOf(cell).dataset.task, attempt: cell.dataset.number })}`;
  const remark = (text) => element("p", "note", text);

  function cellInAddress() {
    const address = new URLSearchParams(location.hash.slice(1));
    const row = rows.find((candidate) => candidate.dataset.task === address.get("task"));
    const cells = [...(row?.querySelectorAll(".cell") ?? [])];
    if (address.has("attempt")) return cells.find((cell) => cell.dataset.number === address.get("attempt"));
    return cells.find((cell) => cell.matches(".failed")) ?? cells[0];
  }

  async function show(cell) {
    current = cell;
    const [row, number] = [rowOf(cell), cell.dataset.number];
    const title = [`${row.dataset.task}, attempt ${number} `, badge(cell.classList[1])];
    document.getElementById("viewer-title").replaceChildren(...title);
    for (const [stepper, direction] of steppers) stepper.setAttribute("aria-disabled", !neighbour(cell, direction));
    if (body.contains(document.activeElement)) body.focus();
    body.replaceChildren();
    if (!viewer.open) viewer.showModal();
    const content = await unpack(rows.indexOf(row)).then(
      (pack) => attemptView(pack, number),
      () => remark("This attempt cannot be unpacked. The file may have been cut short."),
    );
    if (current === cell) body.replaceChildren(content);
  }

  function attemptView(pack, number) {
    const attempt = pack?.attempts[number];
    const leftOut = (what) => remark(`${what} was left out to keep this file small. stategrade show prints it.`);
    if (!attempt) return leftOut("This attempt");
    const missing = attempt.leftOut ? leftOut("Its conversation") : remark("No conversation was recorded.");
    return element("div", "", verdictView(attempt), attempt.steps ? switchedViews(pack, number) : missing);
  }

  function switchedViews(pack, number) {
    const place = element("div", "");
    const marked = () => place.querySelector(".diverges") ?? place.querySelector(".blamed");
    const jump = button("", "jump", () => marked().scrollIntoView({ block: "center" }));
    const views = [["Conversation", conversationView, "Go to the call to blame"]];
    if (pack.attempts[number].beside) views.push(["Beside a pass", divergenceView, "Go to where they diverge"]);
    const switches = views.map(([name, view, way], position) =>
      button(name, "", () => {
        switches.forEach((each, other) => each.setAttribute("aria-pressed", other === position));
        place.replaceChildren(view(pack, number));
        jump.textContent = way;
        jump.hidden = !marked();
      }),
    );
    switches[0].click();
    return [element("div", "views", views.length > 1 && switches, jump), place];
  }

  function step(direction) {
    const cell = neighbour(current, direction);
    if (!cell) return;
    show(cell);
    history.replaceState(null, "", addressOf(cell));
  }

  function close() {
    viewer.close();
    const isInGrid = openedFromGrid || document.activeElement === document.body || viewer.matches(":focus-within");
    if (isInGrid && !rowOf(current).hidden && !current.matches(".dimmed")) focusCell(current);
    if (cellInAddress()) history.replaceState(null, "", location.href.split("#")[0]);
  }

  function followAddress() {
    const cell = cellInAddress();
    if (!viewer.open) openedFromGrid = false;
    if (cell) show(cell);
    else if (viewer.open) close();
  }

  grid.addEventListener("click", ({ target }) => {
    if (!target.matches(".cell")) return;
    openedFromGrid = true;
    show(target);
    history.pushState(null, "", addressOf(target));
  });
  for (const [stepper, direction] of steppers) stepper.addEventListener("click", () => step(direction));
  document.getElementById("close").addEventListener("click", close);
  viewer.addEventListener("pointerdown", (event) => {
    if (event.target !== viewer) return; // the backdrop
    event.preventDefault();
    close();
  });
  viewer.addEventListener("keydown", (event) => {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (direction && !(event.altKey || event.ctrlKey || event.metaKey || event.shiftKey)) step(direction);
  });
  viewer.addEventListener("cancel", (event) => {
    event.preventDefault();
    close();
  });
  addEventListener("hashchange", followAddress);
  followAddress();
}
