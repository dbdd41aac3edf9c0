// The table of tests and targets, and its filters.

const NOT_PASSED = "not-passed";
const HEADLINES_PER_ROW = 3;
const grid = { rows: [], columns: [], words: [], fits: null, filters: {}, drawn: 0 };

function setUpTests() {
  const seen = outcomesWorstFirst.filter((outcome) => outcome.total);
  fill($("outcome"), [["", "Any outcome"], [NOT_PASSED, "did not pass"], ...seen.map(({ id, word }) => [id, word])]);
  fill($("target"), [["", "All targets"], ...targets.map((target) => [target, targetTitle(target)])]);
  const entry = (outcome) => [make("dt", {}, chip("span", outcome, {}, outcome.word)), make("dd", {}, MEANINGS.get(outcome.id))];
  setChildren($("legend"), outcomesWorstFirst.map(entry));
  // One search is one step for Back, however many keys it took.
  $("search").oninput = () => go({ q: $("search").value }, { replace: Boolean(currentAddress().q && $("search").value) });
  for (const id of ["outcome", "target"]) $(id).onchange = () => go({ [id]: $(id).value });
  $("more").onclick = () => addRows().querySelector("a").focus();
  window.addEventListener("resize", stackIfTooWide);
}

function showTests({ q = "", outcome = "", target = "" }) {
  if ($("search").value !== q) $("search").value = q;
  for (const [id, value] of Object.entries({ outcome, target })) {
    $(id).value = value;
    if ($(id).selectedIndex < 0) $(id).value = ""; // the address names something that this report does not have
  }
  drawGrid(q, $("outcome").value, $("target").value);
  stackIfTooWide();
}

const drawGrid = whenChanged((q, outcome, target) => {
  const words = [...q.toLowerCase().matchAll(/"([^"]+)"|[^\s"]+/g)].map((match) => match[1] ?? match[0]);
  const fits = (result) =>
    (!target || result.job.target === target) &&
    (!outcome || (outcome === NOT_PASSED ? !result.outcome.passed : result.outcome.id === outcome)) &&
    words.every((word) => inRow(result, word) || inDetails(result, word));
  const rows = [];
  for (const test of tests) {
    const worst = test.results.find(fits);
    if (worst) rows.push(worst);
  }
  const columns = target ? [target] : targets;
  Object.assign(grid, { rows: rows.sort(byOrder), columns, words, fits, filters: { q, outcome, target }, drawn: 0 });
  setChildren($("grid"), tableHead(["Test", ...columns.map(targetTitle)]), make("tbody", {}));
  $("grid").hidden = !rows.length;
  $("clear").hidden = !(q || outcome || target);
  $("shown").textContent = rows.length || !tests.length ? `${number(rows.length)} of ${count(tests.length, "test")}` : "No test matches";
  addRows();
});

function inRow(result, word) {
  const { test } = result;
  test.searchText ??= `${test.name}\n${testFacts(test)}`.toLowerCase();
  if (test.searchText.includes(word) || result.outcome.word.includes(word)) return true;
  return Boolean(result.details) && headlineOf(result).toLowerCase().includes(word);
}

function detailsText({ details }) {
  const parts = details.attempts.flatMap(({ failures, output, note }) => [...failures.flat(), ...output.map(([, text]) => text), note]);
  return [details.reason, ...parts].join("\n");
}

function inDetails(result, word) {
  if (!result.details) return false;
  result.searchText ??= detailsText(result).toLowerCase();
  return result.searchText.includes(word);
}

// Appends the next rows, and returns the first of them.
function addRows() {
  const step = Math.max(20, Math.min(200, Math.floor(2000 / grid.columns.length)));
  const added = grid.rows.slice(grid.drawn, grid.drawn + step).map(testRow);
  grid.drawn += added.length;
  $("grid").tBodies[0].append(...added);
  const left = grid.rows.length - grid.drawn;
  $("more").hidden = !left;
  $("more").textContent = left > step ? `Show ${step} more of the other ${number(left)}` : `Show the last ${count(left, "test")}`;
  stackIfTooWide();
  return added[0];
}

function testRow(worst) {
  const { test } = worst;
  const byTarget = groupBy(test.results, (result) => result.job.target);
  const title = [make("span", { className: "name" }, test.name), " ", make("span", { className: "muted facts" }, testFacts(test))];
  const head = make("th", { scope: "row" }, title, headlines(test.results.filter(grid.fits)), foundLine(worst));
  return make("tr", {}, head, grid.columns.map((target) => resultCell(target, byTarget.get(target))));
}

function headlines(results) {
  const groups = [...groupBy(results, headlineOf)].filter(([text]) => text);
  const lines = groups.slice(0, HEADLINES_PER_ROW).map(([text, alike]) => {
    const places = grid.columns.length > 1 && muted("span", `${[...new Set(alike.map(({ job }) => job.target))].join(", ")} – `);
    return make("div", { className: `headline ${alike[0].outcome.id}` }, places, cut(text, 300));
  });
  return [lines, groups.length > lines.length && muted("div", `and ${count(groups.length - lines.length, "other message")}`)];
}

// Shows why a result matches, if a word of the search is only in its traceback or output.
function foundLine(result) {
  const word = grid.words.find((each) => !inRow(result, each));
  if (!word) return null;
  const line = detailsText(result).split("\n").find((each) => each.toLowerCase().includes(word)) ?? "";
  const start = Math.max(line.toLowerCase().indexOf(word) - 80, 0);
  return muted("div", "Found in its details: ", make("code", {}, cut(line.slice(start).trim(), 200)));
}

function resultCell(target, results) {
  if (!results) return make("td", { className: "absent muted", ariaLabel: "no result" }, "–");
  const { outcome, test } = results[0];
  const alike = results.filter((result) => result.outcome === outcome).length;
  const text = outcome.word + (alike < results.length ? `, ${alike} of ${results.length}` : "");
  const href = hashOf({ view: "tests", ...grid.filters, ...resultFields(test, target) });
  const label = make("span", { className: "target" }, `${targetTitle(target)}: `);
  const cell = make("td", {}, chip("a", outcome, { href, ariaLabel: `${text} on ${target}: ${test.name}` }, label, text));
  cell.style.order = outcome.order;
  return cell;
}

// A column that is out of sight could hide a failure. So when they do not all fit, each row lists its results by name.
function stackIfTooWide() {
  if ($("tests-view").hidden) return;
  $("grid").classList.remove("stacked");
  $("grid").classList.toggle("stacked", $("grid").offsetWidth > $("grid-box").clientWidth);
}
