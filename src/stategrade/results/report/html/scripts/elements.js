// Build DOM elements. All scripts use these helpers, which insert strings as text and never as HTML.
function element(tag, classes, ...children) {
  const made = document.createElement(tag);
  if (classes) made.className = classes;
  for (const child of children.flat(Infinity)) if (child) made.append(child);
  return made;
}

function button(text, classes, onClick) {
  const made = element("button", classes, text);
  made.type = "button";
  made.addEventListener("click", onClick);
  return made;
}

function badge(status, text = status) {
  return element("span", `badge ${status}`, text);
}

function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

function remark(text) {
  return element("p", "note", text);
}
