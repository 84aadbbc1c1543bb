// Filter the grid. Outcome, domain and tag select tasks; cause and signature select attempts; text matches both.
{
  const form = document.getElementById("filters");
  const clear = document.getElementById("clear");
  const causes = [...document.querySelectorAll("#causes button")];
  const causeTexts = causes.map((cause) => cause.textContent);
  let chosenCause = "";

  const listed = (node, name) => (node.dataset[name] ? node.dataset[name].split(" ") : []);
  const optionText = (name, value) => form.elements[name]?.options[Number(value) + 1].text;
  const rowText = (row) => [
    row.dataset.task,
    ...["domain", "tag"].flatMap((name) => listed(row, name).map((value) => optionText(name, value))),
  ];
  const cellText = (cell) => listed(cell, "cause").map((position) => causeTexts[position]);

  function applyFilters() {
    const chosen = { ...Object.fromEntries(new FormData(form)), cause: chosenCause };
    const text = chosen.text.trim().toLowerCase();
    const has = (node, names) => names.every((name) => !chosen[name] || listed(node, name).includes(chosen[name]));
    const says = (texts) => texts.some((candidate) => candidate?.toLowerCase().includes(text));
    let [tasks, attempts] = [0, 0];
    for (const row of rows) {
      const isChosen = has(row, ["outcome", "domain", "tag"]);
      const isNamed = says(rowText(row));
      let matches = 0;
      for (const cell of isChosen ? row.querySelectorAll(".cell") : []) {
        const reason = cell.dataset.cause && cell.getAttribute("aria-label").replace(/^.*?: /, "");
        const isMatch = has(cell, ["cause", "signature"]) && (isNamed || says([reason, ...cellText(cell)]));
        cell.classList.toggle("dimmed", !isMatch);
        matches += isMatch;
      }
      row.hidden = !(matches || (isChosen && isNamed && !chosen.cause && !chosen.signature));
      tasks += !row.hidden;
      attempts += matches;
    }
    clear.hidden = !Object.values(chosen).some(Boolean);
    const all = counted(rows.length, "task");
    const some = `${counted(attempts, "attempt")} in ${tasks.toLocaleString("en")} of ${all}`;
    document.getElementById("shown").textContent = clear.hidden ? all : some;
    for (const cause of causes) cause.setAttribute("aria-pressed", cause.value === chosenCause);
    grid.scrollTop = 0;
    resetTabStop();
  }

  form.addEventListener("input", applyFilters);
  form.addEventListener("submit", (event) => event.preventDefault());
  clear.addEventListener("click", () => {
    form.reset();
    chosenCause = "";
    applyFilters();
    form.elements.text.focus();
  });
  for (const cause of causes) {
    cause.addEventListener("click", () => {
      chosenCause = chosenCause === cause.value ? "" : cause.value;
      applyFilters();
      grid.scrollIntoView({ block: "nearest" });
    });
  }
}
