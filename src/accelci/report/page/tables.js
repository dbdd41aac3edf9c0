// The parts that never change: the header, artifacts, lint findings and device time.

function drawHeader() {
  $("headline").textContent = `${data.name}: ${data.headline}`;
  $("headline").className = data.green ? "passed" : "failed";
  const total = (outcome) => make("a", { href: hashOf({ view: "tests", outcome: outcome.id }), className: "total" }, `${number(outcome.total)} ${outcome.word}`);
  const totals = outcomesWorstFirst.filter((outcome) => outcome.total).map(total);
  const run = data.runUrl && make("a", { href: data.runUrl }, "Workflow run");
  setChildren($("facts"), joined([data.commit && `Commit ${data.commit.slice(0, 7)}`, totals.length && joined(totals, ", "), run], " · "));
  setChildren($("notes"), data.notes.map((note) => make("li", {}, withCode(note))));
}

function drawArtifacts() {
  const job = ({ title, url, files, rest }) => [
    make("h2", {}, `${title} `, url && make("a", { href: url }, "Download")),
    make("ul", {}, files.map(([name, fate]) => make("li", {}, name, muted("span", ` ${fate}`)))),
    muted("p", rest),
  ];
  setChildren($("artifacts-view"), data.artifacts.map(job));
}

function drawFindings() {
  const item = ({ path, line, severity, rule, message }) =>
    make("li", {}, make("code", {}, `${path}:${line}`), muted("span", ` ${severity}, ${rule}: `), withCode(message));
  setChildren($("findings"), data.findings.map(item));
}

function drawUsage() {
  const minutes = (seconds) => (seconds / 60).toFixed(1);
  const row = ([target, jobs, longest, busy, offered, share]) => {
    const figures = [number(jobs), duration(longest), minutes(offered), minutes(busy), `${Math.round(100 * share)}%`];
    return make("tr", {}, make("th", { scope: "row" }, target), figures.map((figure) => make("td", {}, figure)));
  };
  setChildren($("usage-table"), tableHead(data.usage.columns), make("tbody", {}, data.usage.rows.map(row)));
  $("usage-explanation").textContent = data.usage.explanation;
}
