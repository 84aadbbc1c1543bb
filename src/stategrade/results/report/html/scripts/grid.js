// Handle keyboard navigation. The grid is one tab stop, and the arrow keys move between the cells that match the filters.
const grid = document.getElementById("grid");
const rows = [...grid.children];
let tabStop = null;

const rowOf = (cell) => cell.closest("[role=row]");
const cellsOf = (row) => [...row.querySelectorAll(".cell:not(.dimmed)")];
const shownRows = () => rows.filter((row) => !row.hidden && row.querySelector(".cell:not(.dimmed)"));
const shownCells = () => rows.flatMap((row) => (row.hidden ? [] : cellsOf(row)));

function setTabStop(cell) {
  tabStop?.removeAttribute("tabindex");
  tabStop = cell;
  if (cell) cell.tabIndex = 0;
}

function resetTabStop() {
  const first = rows.find((row) => !row.hidden && cellsOf(row).length);
  setTabStop(first && cellsOf(first)[0]);
}

function focusCell(cell) {
  setTabStop(cell);
  cell.focus();
}

function nearestCell(cell, rowsDown) {
  const shown = shownRows();
  const row = shown[Math.min(Math.max(shown.indexOf(rowOf(cell)) + rowsDown, 0), shown.length - 1)];
  const distance = (other) => Math.abs(other.dataset.number - cell.dataset.number);
  return cellsOf(row).reduce((best, other) => (distance(other) < distance(best) ? other : best));
}

const MOVES = {
  ArrowLeft: (cell) => neighbour(shownCells(), cell, -1),
  ArrowRight: (cell) => neighbour(shownCells(), cell, 1),
  ArrowUp: (cell) => nearestCell(cell, -1),
  ArrowDown: (cell) => nearestCell(cell, 1),
  PageUp: (cell) => nearestCell(cell, -10),
  PageDown: (cell) => nearestCell(cell, 10),
  Home: (cell, far) => cellsOf(far ? shownRows()[0] : rowOf(cell))[0],
  End: (cell, far) => cellsOf(far ? shownRows().at(-1) : rowOf(cell)).at(-1),
};

grid.addEventListener("keydown", (event) => {
  const cell = event.target.closest(".cell");
  if (!cell || event.altKey) return;
  if (event.key === "Enter" || event.key === " ") {
    cell.click();
  } else if (event.key in MOVES) {
    focusCell(MOVES[event.key](cell, event.ctrlKey || event.metaKey) ?? cell);
  } else {
    return;
  }
  event.preventDefault();
});

for (const kind of ["pointerover", "focusin"]) {
  grid.addEventListener(kind, ({ target }) => {
    if (!target.matches(".cell")) return;
    const text = `${rowOf(target).dataset.task}, ${target.getAttribute("aria-label")}`;
    document.getElementById("pointed").textContent = text;
  });
}

resetTabStop();
