// The ranks' logs, each split by test.

const TESTS_IN_LABEL = 3;

function setUpLogs() {
  fill($("logs-job"), jobOptions());
  $("logs-job").onchange = () => go({ job: $("logs-job").value, log: "", part: "" });
  $("log").onchange = () => go({ log: $("log").value, part: "" });
  $("log-test").onchange = () => go({ part: $("log-test").value });
}

const testsIn = (log) => [...new Set(log.sections.map(([test]) => test).filter(Boolean))];

function showLogs(address) {
  const job = jobNamed(address.job);
  const log = job.logs.find(({ name }) => name === address.log) ?? job.logs[0];
  drawLog(job, log, log && testsIn(log).includes(address.part) ? address.part : "");
}

function logLabel(log) {
  const names = testsIn(log).map((name) => cut(name.split("::").pop(), 40));
  const rest = names.length - TESTS_IN_LABEL;
  return log.title + (names.length ? `: ${names.slice(0, TESTS_IN_LABEL).join(", ")}` : "") + (rest > 0 ? ` and ${number(rest)} more` : "");
}

const drawLog = whenChanged((job, log, part) => {
  const names = log ? testsIn(log) : [];
  fill($("log"), job.logs.map((each) => [each.name, logLabel(each)]));
  fill($("log-test"), [["", `All ${names.length} tests with output`], ...names.map((name) => [name, name])]);
  $("logs-job").value = job.name;
  Object.assign($("log"), { value: log?.name, hidden: !log });
  Object.assign($("log-test"), { value: part, hidden: names.length < 2 });
  setChildren($("log-facts"), log ? logFacts(log) : "This job has no log with any output.");
  const worst = groupBy([...job.results].sort(byOrder), (result) => result.test.name);
  const sections = (log?.sections ?? []).filter(([name]) => !part || name === part);
  setChildren($("log-text"), sections.map(([name, text]) => [name && sectionTitle(worst.get(name)[0], log, part), make("pre", { tabIndex: 0 }, text)]));
});

function logFacts({ name, sections, skipped }) {
  const file = [make("code", {}, name), " in the job's results"];
  if (!sections.length) return ["This log is not included in the report. It is ", file, "."];
  const gap = skipped ? ` Its first ${count(skipped, "byte")} are only there.` : "";
  return ["This is ", file, `.${gap} Logs and tests with no output are not listed.`];
}

function sectionTitle({ job, test, outcome }, log, part) {
  const href = hashOf({ view: "logs", job: job.name, log: log.name, part, ...resultFields(test, job.target) });
  const link = chip("a", outcome, { href, ariaLabel: `${outcome.word}: ${test.name}` }, outcome.word);
  return make("h2", {}, make("span", { className: "name" }, test.name), " ", link);
}
