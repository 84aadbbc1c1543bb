// Open a comparison's changed tasks in the viewer, with a failure of one run beside a pass of the other.
{
  const links = [...document.querySelectorAll("a[data-pack]")];
  const addressOf = (link) => parseAddress(link.hash);

  function find() {
    const isNamed = ({ task, pair }) => task === address.task && pair === (address.pair ?? pair);
    const link = links.find((candidate) => isNamed(addressOf(candidate)));
    return link ?? `There is no such attempt: no task “${address.task}” changed between these runs.`;
  }

  function heading(link) {
    const [names, tallies] = [link.closest("table").tHead, link.closest("tr")].map((part) => part.querySelectorAll(".figure"));
    const scores = [...tallies].map((tally, side) => `${tally.textContent} in ${names[side].textContent}`);
    return `Task ${addressOf(link).task}: ${scores.join(", ")}`;
  }

  function render(pack, link) {
    const failures = Object.values(pack?.attempts ?? {}).filter(({ pair }) => String(pair) === addressOf(link).pair);
    const named = failures.find(({ number }) => String(number) === address.attempt);
    const chosen = named ?? failures[0];
    const switches = failures.map((failure) => {
      const label = `Attempt ${failure.number}${failure.alike > 1 ? `, and ${failure.alike - 1} like it` : ""}`;
      return switchButton(label, failure === chosen, { attempt: String(failure.number) });
    });
    return [
      chosen,
      [
        address.attempt && !named && remark(`This page has no attempt ${address.attempt} at this task. stategrade show prints any.`),
        chosen && element("div", "views failures", element("span", "quiet", `Why ${chosen.run} failed`), switches),
        attemptView(pack, chosen, "beside"),
      ],
    ];
  }

  setUpViewer({
    find,
    heading,
    render,
    addressOf,
    list: (link) => [...link.closest("table").querySelectorAll("a[data-pack]")],
    scope: (link) => link.closest(".folded").querySelector("h3").textContent.replace(/(tasks?) /, "$1 that "),
    packOf: (link) => link.dataset.pack,
    focus(link) {
      if (link.closest(".beyond")) link.closest(".folded").querySelector(".unfold").open = true;
      link.focus();
    },
  });
}
