// The dialog that shows one test's results on one target.

function setUpDetails() {
  const dialog = $("details");
  const isOutside = ({ target, clientX: x, clientY: y }) => {
    const box = dialog.getBoundingClientRect();
    return target === dialog && (x < box.left || x > box.right || y < box.top || y > box.bottom);
  };
  // A drag that selects text also ends in a click, so the press must have been outside too.
  let pressedOutside = false;
  dialog.addEventListener("pointerdown", (event) => (pressedOutside = isOutside(event)));
  dialog.addEventListener("click", (event) => {
    if (pressedOutside && isOutside(event)) go(NO_RESULT);
  });
  $("close").onclick = () => go(NO_RESULT);
  dialog.addEventListener("cancel", () => go(NO_RESULT));
}

const drawDetails = whenChanged((name, suite, nproc, target) => {
  const test = name && tests.find((each) => each.name === name && each.suite === suite && String(each.nproc) === nproc);
  const results = test ? test.results.filter((result) => result.job.target === target) : [];
  $("stale").hidden = !name || results.length > 0;
  if (!results.length) return $("details").close();
  $("details-title").textContent = name;
  setChildren($("details-body"), muted("p", `In ${testFacts(test)}`), dialogActions(test, target), results.map(describeResult));
  if ($("details").open) $("close").focus();
  else $("details").showModal();
  $("details-body").scrollTop = 0;
});

const showDetails = ({ test, suite, nproc, on }) => drawDetails(test, suite, nproc, on);

function dialogActions(test, current) {
  const others = [...groupBy(test.results, (result) => result.job.target)].filter(([target]) => target !== current);
  const links = others.map(([target, [{ outcome }]]) => {
    const href = hashOf({ ...currentAddress(), ...resultFields(test, target) });
    return chip("a", outcome, { href }, `${target}: ${outcome.word}`);
  });
  const copy = copyButton("Copy link", () => location.href);
  return make("div", { className: "controls" }, links.length && muted("span", "On other targets:"), links, copy);
}

function describeResult(result) {
  const { job, outcome, attempts, details } = result;
  return [
    make("h3", { className: outcome.id }, `${job.name}: ${outcome.word}`),
    details && muted("p", withCode([details.reason, details.tag].filter(Boolean).join("; "))),
    details?.reproduce && textBlock("Reproduce", details.reproduce, "Copy command", "command"),
    attempts.map((_, index) => describeAttempt(result, index)),
    logLinks(result),
  ];
}

function describeAttempt({ job, attempts, details }, index) {
  const [outcomeIndex, , seconds, devices] = attempts[index];
  const { failures = [], output = [], note } = details?.attempts[index] ?? {};
  const outcome = outcomes[outcomeIndex];
  const label = attempts.length > 1 ? `Attempt ${index + 1} of ${attempts.length}: ${outcome.word}. ` : "";
  const place = devices.length ? ` on device${devices.length > 1 ? "s" : ""} ${devices.join(", ")}` : "";
  const errors = failures.map(([message, traceback, line]) => [
    make("p", { className: `headline ${outcome.id}` }, message),
    traceback ? textBlock(line ? `At ${line}` : "Traceback", traceback, "Copy traceback") : line && muted("p", `At ${line}`),
  ]);
  const printed = output.map(([rank, text, log]) => {
    const href = hashOf({ view: "logs", job: job.name, log });
    const link = job.logs.some(({ name }) => name === log) && make("a", { href, className: "whole-log" }, "whole log");
    return textBlock(joined([`Output of rank ${rank}`, link], " · "), text, "Copy output");
  });
  const retried = outcome.id === "flaky" && failures.length && "It failed with the error below, and passed when the test runner repeated it.";
  const title = make("h4", {}, label, muted("span", `Took ${duration(seconds)}${place}.`));
  return make("div", { className: `attempt ${outcome.id}` }, title, [note, retried].map((text) => text && muted("p", text)), errors, printed);
}

// A result keeps no output of attempts that passed, so it links to the logs that have some.
function logLinks({ job, test, details }) {
  if (details?.attempts.at(-1)?.output.length) return null;
  const isLaunch = test.name === test.suite; // a script or a command, whose logs have no headings
  const logs = job.logs.filter((log) => (isLaunch ? log.name.startsWith(`logs/${test.suite}/`) : testsIn(log).includes(test.name)));
  const links = logs.map(({ name, title }) => {
    const href = hashOf({ view: "logs", job: job.name, log: name, part: test.name });
    return make("a", { href, className: "test-log" }, title);
  });
  return links.length && make("p", {}, isLaunch ? "The suite's logs: " : "What it printed: ", joined(links, " · "));
}

function textBlock(title, text, copyLabel, className = "") {
  const caption = make("figcaption", {}, make("span", {}, title), copyButton(copyLabel, () => text));
  return make("figure", {}, caption, make("pre", { className, tabIndex: 0 }, text));
}

function copyButton(label, getText) {
  const status = make("span", { className: "muted", role: "status" });
  async function copy() {
    try {
      await navigator.clipboard.writeText(getText());
      status.textContent = "Copied";
    } catch {
      status.textContent = "The browser does not allow this page to copy. Select the text and copy it yourself.";
    }
  }
  const button = make("button", { type: "button", onclick: copy, onblur: () => status.replaceChildren() }, label);
  return make("span", { className: "copy" }, status, button);
}
