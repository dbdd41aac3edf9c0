// Reads the embedded JSON into tests, jobs and results. A result is one test's outcome in one job.

const data = JSON.parse($("data").textContent);

// From the worst to the least notable.
const MEANINGS = new Map([
  ["failed", "The test raised an error, or one of its processes crashed."],
  ["timed-out", "The test was stopped at its time limit."],
  ["infrastructure", "A fault of the machine or of a device ended the test. The change is not to blame."],
  ["cancelled", "The job ended before the test had a result."],
  ["flaky", "The test failed, and then passed on a retry."],
  ["xfailed", "The test failed, and is marked xfail or listed in known-failures."],
  ["passed", "The test passed on every rank."],
  ["skipped", "The test or its file asked to be skipped."],
  ["not-run", "The target cannot run the test, for example because it has too few devices."],
]);
const outcomes = data.outcomes.map(([id, word]) => ({
  id,
  word,
  order: [...MEANINGS.keys()].indexOf(id),
  passed: id === "passed" || id === "flaky",
  total: 0,
}));
const byOrder = (a, b) => a.order - b.order;
const outcomesWorstFirst = [...outcomes].sort(byOrder);

const tests = data.tests.map(([suite, name, nproc]) => ({ suite, name, nproc, results: [] }));
const targetOrder = new Map();
for (const job of data.jobs) {
  let worst = targetOrder.get(job.target) ?? outcomes.length;
  job.results = job.cases.map(([testIndex, outcomeIndex, attempts, details]) => {
    const outcome = outcomes[outcomeIndex];
    const result = { job, test: tests[testIndex], outcome, order: outcome.order, attempts, details };
    result.test.results.push(result);
    outcome.total++;
    worst = Math.min(worst, outcome.order);
    return result;
  });
  targetOrder.set(job.target, worst);
}
for (const test of tests) test.results.sort(byOrder);
const targets = [...targetOrder.keys()].sort((a, b) => targetOrder.get(a) - targetOrder.get(b));
const optionalTargets = new Set(data.jobs.filter((job) => job.optional).map((job) => job.target));

const targetTitle = (target) => target + (optionalTargets.has(target) ? " (optional)" : "");
const testFacts = ({ suite, nproc }) => `suite ${suite}${nproc ? `, ${nproc} device${nproc > 1 ? "s" : ""}` : ""}`;
const jobNamed = (name) => data.jobs.find((job) => job.name === name) ?? data.jobs[0];
const jobOptions = () => data.jobs.map((job) => [job.name, `${job.name} (${job.status})`]);
const chip = (tag, outcome, properties, ...children) => make(tag, { className: `chip ${outcome.id}`, ...properties }, children);

// The line that a result's row shows: its error, or else why it was skipped or not run.
function headlineOf({ details }) {
  if (!details) return "";
  const error = details.attempts.findLast((attempt) => attempt.failures.length)?.failures[0][0];
  const text = error ?? details.reason;
  return text && details.tag ? `${text} (${details.tag})` : text || details.tag;
}
