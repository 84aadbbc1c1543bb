// Search the packs for words. Each pack is unpacked once, and the page gets a turn every few milliseconds.
const LONGEST_TURN = 40; // milliseconds
const indexes = new Map();

const blockText = (node) => (typeof node === "string" ? node : node[0] === "br" ? "\n" : node.slice(2).map(blockText).join(""));
const changeText = ({ table, head, text, fields }) => [table, head, text, fields.map((field) => field.join(" "))];

// Join texts so that no match spans two. JSON is also added with its escapes decoded.
function joinTexts(...texts) {
  const text = texts.flat(Infinity).join("\0");
  return text.includes("\\") ? `${text}\0${decodeLetters(text).replace(/\\[nt]/g, " ").replace(/\\(["/])/g, "$1")}` : text;
}

// Return a step's texts by place. Notes count as messages, and what a call changed or sent as its result.
function stepTexts(step) {
  if (!("tool" in step)) return { messages: joinTexts(step.text, (step.blocks ?? []).map(blockText)) };
  return { calls: joinTexts(formatCall(step)), results: joinTexts(step.result, step.changes.map(changeText)) };
}

function attemptTexts({ request, changes = [], error, missing, causes, findings, checks }) {
  const unmet = checks.filter(([held]) => !held).map(([, check]) => check);
  return {
    messages: request,
    results: joinTexts(changes.filter((change) => !Array.isArray(change)).map(changeText)),
    verdicts: joinTexts(error, missing, unmet, causes.map(([cause]) => cause), findings.map((finding) => finding.slice(1))),
  };
}

// Return the texts of each step and of each attempt, or null if the pack is absent.
async function buildIndex(position) {
  const pack = await unpack(position).catch(() => null);
  const describe = (attempt) => ({ ...attempt, texts: attemptTexts(attempt) });
  return pack && { steps: pack.steps.map(stepTexts), attempts: Object.values(pack.attempts).map(describe) };
}

// Yield the results so far from time to time: where each square has the words, and how many could not be read.
async function* searchPacks(pattern) {
  const findPlaces = (texts) => Object.keys(texts).filter((place) => pattern.test(texts[place]));
  const progress = { found: new Map(), unread: 0 };
  let turnStart = performance.now();
  for (const [position, row] of rows.entries()) {
    if (!indexes.has(position)) indexes.set(position, buildIndex(position));
    const index = await indexes.get(position);
    const inSteps = index?.steps.map(findPlaces);
    const attempts = new Map(index?.attempts.map((attempt) => [String(attempt.number), attempt]));
    for (const cell of row.querySelectorAll(".cell")) {
      const { texts = {}, steps = [], leftOut } = attempts.get(cell.dataset.number) ?? { leftOut: true };
      const places = [...findPlaces(texts), ...steps.flatMap((step) => inSteps[step])];
      if (places.length) progress.found.set(cell, new Set(places));
      if (leftOut) progress.unread++;
    }
    if (performance.now() - turnStart > LONGEST_TURN) {
      yield { ...progress, share: position / rows.length };
      await new Promise((resolve) => setTimeout(resolve));
      turnStart = performance.now();
    }
  }
  yield { ...progress, share: 1 };
}
