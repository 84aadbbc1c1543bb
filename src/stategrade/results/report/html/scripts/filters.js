// Filter the grid by the address. Outcome, domain and tag select tasks; cause, signature and search select attempts.
const filterListeners = [];
{
  const form = document.getElementById("filters");
  const [clear, shown, unsearched] = ["clear", "shown", "unsearched"].map((id) => document.getElementById(id));
  const causes = [...document.querySelectorAll("#causes button")];
  const places = [...document.querySelectorAll("#places button")];
  const box = form.elements.text;
  const FILTERS = ["outcome", "domain", "tag", "signature", "cause"];
  const SHORTEST_PAUSE = 400; // milliseconds between two updates of the grid during a search

  // The grid holds a domain, tag or cause as its position. The address names it, and so outlasts a new report.
  const choices = (name) => (name === "cause" ? causes : [...(form.elements[name]?.options ?? [])].slice(1));
  const nameOf = (choice) => (/^\d+$/.test(choice.value) ? choice.textContent : choice.value);
  const names = Object.fromEntries(FILTERS.map((name) => [name, new Map(choices(name).map((choice) => [choice.value, nameOf(choice)]))]));
  const valueOf = (name) => [...names[name]].find(([, text]) => text === address[name])?.[0];
  const listed = (node, name) => (node.dataset[name] ? node.dataset[name].split(" ") : []);
  let applied = null;
  let search = { words: "", found: new Map(), unread: 0, share: 1 };
  let isTyping = false;

  function applyFilters() {
    const chosen = new Map(FILTERS.filter((name) => name in address).map((name) => [name, valueOf(name)]));
    const pattern = search.words && searchPattern(search.words);
    const has = (node, kinds) => kinds.every((name) => !chosen.has(name) || listed(node, name).includes(chosen.get(name)));
    const naming = (name) => new Set([...names[name]].filter(([, text]) => pattern && pattern.test(text)).map(([value]) => value));
    const named = Object.fromEntries(["domain", "tag", "cause"].map((name) => [name, naming(name)]));
    const says = (node, name) => named[name].size > 0 && listed(node, name).some((value) => named[name].has(value));
    const counts = Object.fromEntries(places.map((place) => [place.value, 0]));
    const within = pattern && Object.hasOwn(counts, address.in) && address.in;
    let [tasks, attempts] = [0, 0];
    for (const row of rows) {
      const isChosen = has(row, ["outcome", "domain", "tag"]);
      const isNamed = !pattern || pattern.test(row.dataset.task) || says(row, "domain") || says(row, "tag");
      let matches = 0;
      for (const cell of isChosen ? row.querySelectorAll(".cell") : []) {
        const isLeft = has(cell, ["cause", "signature"]) && (address.outcome !== "critical" || cell.matches(".critical"));
        const found = new Set(isLeft ? search.found.get(cell) : []);
        if (isLeft && says(cell, "cause")) found.add("verdicts");
        for (const place of found) counts[place]++;
        const isMatch = within ? found.has(within) : isLeft && (isNamed || found.size > 0);
        cell.classList.toggle("dimmed", !isMatch);
        matches += isMatch;
      }
      row.hidden = !(matches || (isChosen && isNamed && !within && !chosen.has("cause") && !chosen.has("signature")));
      tasks += !row.hidden;
      attempts += matches;
    }
    clear.hidden = !chosen.size && !pattern;
    const all = counted(rows.length, "task");
    const some = `${counted(attempts, "attempt")} in ${tasks.toLocaleString("en")} of ${all}`;
    const [unknown] = [...chosen].find(([, value]) => value === undefined) ?? [];
    if (unknown) shown.textContent = `This report has no ${unknown} “${address[unknown]}”.`;
    else if (search.share < 1) shown.textContent = `Searching, ${Math.floor(search.share * 100)}% done…`;
    else shown.textContent = clear.hidden ? all : some;
    for (const place of places) {
      place.textContent = `${counts[place.value].toLocaleString("en")} in ${place.value}`;
      place.hidden = !counts[place.value] && place.value !== within;
      place.setAttribute("aria-pressed", place.value === within);
    }
    places[0].parentElement.hidden = places.every((place) => place.hidden);
    grid.classList.toggle("filtered", !clear.hidden);
    grid.setAttribute("aria-busy", search.share < 1);
    unsearched.hidden = !search.unread;
    unsearched.textContent = `Not searched: the conversations of ${counted(search.unread, "attempt")}, which were left out for size.`;
    if (!grid.contains(document.activeElement)) resetTabStop();
    for (const listener of filterListeners) listener();
  }

  async function startSearch(words) {
    const own = (search = { words, found: new Map(), unread: 0, share: words ? 0 : 1 });
    if (!words) return;
    let lastUpdate = performance.now();
    for await (const progress of searchPacks(searchPattern(words))) {
      if (search !== own) return;
      Object.assign(own, progress);
      if (own.share < 1 && performance.now() - lastUpdate < SHORTEST_PAUSE) continue;
      applyFilters();
      lastUpdate = performance.now();
    }
  }

  onAddress(() => {
    const wanted = formatAddress(withoutAttempt(address));
    const isFirst = applied === null;
    if (wanted === (applied ?? "")) return void (applied = wanted);
    applied = wanted;
    if (box.value !== (address.search ?? "")) box.value = address.search ?? "";
    for (const select of form.querySelectorAll("select")) select.value = valueOf(select.name) ?? "";
    for (const cause of causes) cause.setAttribute("aria-pressed", cause.textContent === address.cause);
    if (document.querySelector('#causes .beyond [aria-pressed="true"]')) document.querySelector("#causes .unfold").open = true;
    if (box.value.trim() !== search.words) startSearch(box.value.trim());
    applyFilters();
    grid.scrollTop = 0;
    if (isFirst) form.scrollIntoView();
  });

  // All the letters of one search make one entry in the history.
  form.addEventListener("input", ({ target }) => {
    if (target !== box) return choose({ [target.name]: names[target.name].get(target.value) });
    if (!box.value) isTyping = false;
    goTo({ ...address, search: box.value, in: box.value && address.in }, { replace: isTyping });
    isTyping = Boolean(box.value);
  });
  addEventListener("popstate", () => (isTyping = false));
  box.addEventListener("blur", () => (isTyping = false));
  form.addEventListener("submit", (event) => event.preventDefault());

  function choose(parts) {
    isTyping = false;
    goTo({ ...address, ...parts });
  }

  clear.addEventListener("click", () => {
    goTo({});
    box.focus();
  });
  for (const place of places) place.addEventListener("click", () => choose({ in: address.in === place.value ? "" : place.value }));
  for (const cause of causes) {
    cause.addEventListener("click", () => {
      choose({ cause: address.cause === cause.textContent ? "" : cause.textContent });
      grid.scrollIntoView({ block: "nearest" });
    });
  }
}
