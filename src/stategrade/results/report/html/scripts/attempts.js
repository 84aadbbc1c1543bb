// Open the squares of a run's grid in the viewer.
{
  const addressOf = (cell) => ({ task: rowOf(cell).dataset.task, attempt: cell.dataset.number });

  function find() {
    const row = rows.find((candidate) => candidate.dataset.task === address.task);
    if (!row) return `There is no such attempt: this report has no task “${address.task}”.`;
    const cells = [...row.querySelectorAll(".cell")];
    if (!cells.length) return `No attempt was made at ${address.task}.`;
    if (!address.attempt) return cells.find((cell) => cell.matches(".failed")) ?? cells[0];
    const range = `${cells[0].dataset.number} to ${cells.at(-1).dataset.number}`;
    const cell = cells.find((candidate) => candidate.dataset.number === address.attempt);
    return cell ?? `There is no attempt ${address.attempt} at ${address.task}. Its attempts are ${range}.`;
  }

  function scope(cell, count) {
    const { cause, search, in: place, ...others } = withoutAttempt(address);
    const filters = [cause, search && `“${search}”${place ? ` in ${place}` : ""}`, ...Object.values(others)].filter(Boolean);
    return counted(count, "attempt") + (filters.length ? `: ${filters.join(", ")}` : "");
  }

  filterListeners.push(
    setUpViewer({
      find,
      scope,
      addressOf,
      list: shownCells,
      packOf: (cell) => rows.indexOf(rowOf(cell)),
      heading: (cell) => [`Task ${rowOf(cell).dataset.task}, attempt ${cell.dataset.number} `, badge(cell.classList[1])],
      render(pack, cell) {
        const attempt = pack?.attempts[cell.dataset.number];
        return [attempt, attemptView(pack, attempt)];
      },
      focus: (cell) => !rowOf(cell).hidden && !cell.matches(".dimmed") && focusCell(cell),
    }),
  );
  grid.addEventListener("click", ({ target }) => {
    if (!target.matches(".cell")) return;
    focusCell(target);
    goTo({ ...withoutAttempt(address), ...addressOf(target) });
  });
}
