// Helpers that build elements and format numbers.

const $ = (id) => document.getElementById(id);

// Strings become text nodes, so nothing from a test or from the address is ever read as HTML.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  setChildren(element, children);
  return element;
}

// Children may be nested in arrays. Those that are false, 0 or empty are left out.
function setChildren(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
}

const muted = (tag, ...children) => make(tag, { className: "muted" }, children);
const joined = (parts, separator) => parts.filter(Boolean).map((part, index) => [index && separator, part]);
const withCode = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? make("code", {}, part) : part));
const tableHead = (titles) => make("thead", {}, make("tr", {}, titles.map((title) => make("th", { scope: "col" }, title))));
const fill = (select, options) => setChildren(select, options.map(([value, label]) => new Option(label, value)));

const number = new Intl.NumberFormat("en").format;
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const cut = (text, limit) => (text.length > limit ? `${text.slice(0, limit - 1)}…` : text);

function duration(seconds) {
  if (seconds < 0.001) return "under 1 ms";
  if (seconds < 1) return `${Math.round(1000 * seconds)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${(seconds / 60).toFixed(1)} min`;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

// Returns a function that calls `draw` only when its arguments differ from the last call's.
// What is not drawn again keeps its focus, selection and scroll position.
function whenChanged(draw) {
  let last = null;
  return (...values) => {
    if (last && values.every((value, index) => value === last[index])) return;
    last = values;
    draw(...values);
  };
}
