// Find the searched words in a text, and mark them in the viewer.
const MOST_MARKS = 1000;
const MARKED_PLACES = new Map([
  ["messages", ".said, .aside .searched"],
  ["calls", ".call"],
  ["results", ".result .searched, .change"],
  ["verdicts", ".verdict .searched"],
]);

// Case does not matter, nor does the spacing of lines and of JSON.
function searchPattern(words, flags = "") {
  const literal = words.trim().replace(/[.*+?^${}()|[\]\\]/g, "\\$&").replace(/['’]/g, "['’]");
  return new RegExp(literal.replace(/([:,])\s*(?=\S)|\s+/g, (_, mark) => (mark ? `${mark}\\s*` : "\\s+")), `i${flags}`);
}

// Mark the matches, also those that cross elements, and unfold what hides them. Return the first mark of each.
function markMatches(root, words, place) {
  const within = MARKED_PLACES.get(place) ?? ".searched";
  const pattern = searchPattern(words, "g");
  const firsts = [];
  for (const block of root.querySelectorAll(within)) {
    const matches = [...block.textContent.matchAll(pattern)].slice(0, MOST_MARKS - firsts.length);
    if (!matches.length) continue;
    block.closest("details")?.setAttribute("open", "");
    const walker = document.createTreeWalker(block, NodeFilter.SHOW_TEXT);
    const pieces = [];
    for (let node, start = 0; (node = walker.nextNode()); start += node.length) pieces.push([node, start]);
    const marks = [];
    // From the end, so that splitting a node moves nothing that is still to be marked.
    for (const { index, 0: found } of matches.reverse()) {
      let mark;
      for (let at = pieces.findLastIndex(([, start]) => start < index + found.length); at >= 0; at--) {
        const [node, start] = pieces[at];
        if (start + node.length <= index) break;
        const range = new Range();
        range.setStart(node, Math.max(index - start, 0));
        range.setEnd(node, Math.min(index + found.length - start, node.length));
        range.surroundContents((mark = element("mark", "match")));
      }
      marks.unshift(mark);
    }
    firsts.push(...marks);
  }
  return firsts;
}
