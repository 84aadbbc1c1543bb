// Render Markdown (parsed by markdown.py) and JSON, as elements with text in them. Nothing is loaded.
const LONGEST_LINE = 80;
const LONGEST_PREVIEW = 200;
const LONGEST_INDENTED = 300_000;
const DEEPEST_INDENT = 20;
const MARKDOWN_TAGS = new Set("p em strong s code pre blockquote ul ol li hr br table thead tbody tr th td".split(" "));
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\[\s*\]|\{\s*\}|[[\]{},:]|[^\s[\]{},:"]+/g;

function markdownView(node) {
  if (typeof node === "string") return node;
  const [tag, target, ...rest] = node;
  const children = rest.map(markdownView);
  if (tag === "br") return "\n";
  if (tag === "img") return element("span", "aside", "[image: ", children, ` ${target}]`);
  if (tag === "a") return linkView(target, children);
  if (/^h\d$/.test(tag)) return element("h4", "", children);
  const made = element(MARKDOWN_TAGS.has(tag) ? tag : "span", "", children);
  if (tag === "ol" && target) made.start = target;
  return tag === "table" ? element("div", "scrolls", made) : made;
}

// The address is always shown, since a link's text can hide where it leads.
function linkView(target, children) {
  const isSafe = /^(https?:\/\/|mailto:)/i.test(target);
  const link = element(isSafe ? "a" : "span", "", children);
  if (isSafe) Object.assign(link, { href: target, target: "_blank", rel: "noopener noreferrer" });
  return [link, link.textContent !== target && element("span", "aside", ` (${target})`)];
}

function isJson(text) {
  try {
    return /^\s*[[{]/.test(text) && Boolean(JSON.parse(text));
  } catch {
    return false;
  }
}

// Turn \u00e9 into é. Escapes of control characters stay as they are.
function decodeLetters(json) {
  return json.replace(/\\\\|(?:\\u[\da-f]{4})+/gi, (escapes) => {
    const letters = JSON.parse(`"${escapes}"`);
    return /[\\"\p{C}]/u.test(letters) ? escapes : letters;
  });
}

// Indent the text itself. Parsing it would round long ids, turn 15.00 into 15, and reorder keys that are numbers.
function jsonView(text) {
  const view = element("span", "json");
  let depth = 0;
  let line;
  const startLine = () => {
    line?.append("\n");
    const indent = 2 * Math.min(depth, DEEPEST_INDENT);
    view.append((line = element("span", "", " ".repeat(indent))));
    line.style.setProperty("--hang", `${indent + 2}ch`);
  };
  startLine();
  const tokens = decodeLetters(text).match(JSON_TOKEN);
  for (const [position, token] of tokens.entries()) {
    if (token === "]" || token === "}") startLine(depth--);
    line.append(token === ":" ? ": " : tokens[position + 1] === ":" ? element("span", "quiet", token) : token);
    if (token === "[" || token === "{") startLine(depth++);
    if (token === ",") startLine();
  }
  return view;
}

function valueView(text) {
  if (text.length > LONGEST_INDENTED || !isJson(text)) return text;
  if (text.length > LONGEST_LINE) return jsonView(text);
  return decodeLetters(text).match(JSON_TOKEN).map((token) => (token === "," || token === ":" ? `${token} ` : token)).join("");
}

function foldedText(classes, label, text) {
  const content = element("span", "searched", valueView(text));
  if (text.length <= LONGEST_LINE) return element("p", classes, label, content);
  const summary = element("summary", "", label, element("span", "", text.slice(0, LONGEST_PREVIEW)));
  return element("details", classes, summary, element("p", "", content));
}
