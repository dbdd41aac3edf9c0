// The page's state is kept in the part of its address after "#", such as "#tests?outcome=failed".
// Controls only change the address, and `showPage` draws from it, so a reload and Back always agree with the page.

const NO_RESULT = { test: "", suite: "", nproc: "", on: "" };

function currentAddress() {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { ...Object.fromEntries(new URLSearchParams(query)), view };
}

function hashOf({ view, ...fields }) {
  const query = new URLSearchParams(Object.entries(fields).filter(([, value]) => value !== "")).toString();
  // These characters are common in tests' names, and are allowed here as they are.
  return `#${view || "tests"}${query && "?"}${query.replace(/%2F|%3A/g, decodeURIComponent)}`;
}

// The fields that open the dialog for a test on a target.
const resultFields = ({ suite, name, nproc }, target) => ({ test: name, suite, nproc, on: target });

// With `replace`, the change adds no step to the browser's history.
function go(changes, { replace = false } = {}) {
  const hash = hashOf({ ...currentAddress(), ...changes });
  if (hash !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", hash);
  showPage();
}
