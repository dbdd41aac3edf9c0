"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const $ = (id) => document.getElementById(id);
const PAGE = 200;
const MAX_BARS = 20000;
const WORST_FIRST = ["failed", "timed-out", "infrastructure", "cancelled", "flaky", "xfailed", "passed", "skipped", "not-run"];

// Strings become text nodes, so nothing that a test wrote is ever read as HTML.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const seconds = (value) => (value >= 120 ? `${(value / 60).toFixed(1)} min` : `${value.toFixed(value < 10 ? 2 : 1)} s`);
const spoken = (outcome) => outcome.replace("-", " ");
const fill = (select, options) => select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
const tableRow = (tag, cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, ...[cell].flat())));

const tests = data.tests.map(([suite, name, nproc]) => ({ suite, name, nproc, runs: [], text: `${suite} ${name}`, order: Infinity }));
for (const job of data.jobs) {
  job.runs = job.cases.map(([index, number, attempts, details]) => {
    const test = tests[index];
    const outcome = data.outcomes[number];
    const run = { job, test, outcome, order: WORST_FIRST.indexOf(outcome), attempts, details };
    test.runs.push(run);
    test.order = Math.min(test.order, run.order);
    for (const [message] of details?.failures ?? []) test.text += ` ${message}`;
    return run;
  });
}
for (const test of tests) test.text = test.text.toLowerCase();
tests.sort((a, b) => a.order - b.order);
const targets = [...new Set(data.jobs.map((job) => job.target))];

function showHeader() {
  document.title = $("headline").textContent = `${data.name}: ${data.headline}`;
  $("headline").className = data.green ? "passed" : "failed";
  const counts = new Map();
  for (const job of data.jobs) for (const run of job.runs) counts.set(run.outcome, (counts.get(run.outcome) ?? 0) + 1);
  const seen = WORST_FIRST.filter((outcome) => counts.has(outcome));
  const totals = seen.map((outcome) => `${counts.get(outcome).toLocaleString("en")} ${spoken(outcome)}`).join(", ");
  $("facts").append([data.commit && `Commit ${data.commit.slice(0, 7)}`, totals].filter(Boolean).join(" · "));
  if (data.runUrl) $("facts").append(" · ", make("a", { href: data.runUrl }, "Workflow run"));
  $("notes").append(...data.notes.map((note) => make("li", {}, note)));
  fill($("outcome"), [["", "Any outcome"], ...seen.map((outcome) => [outcome, spoken(outcome)])]);
  fill($("target"), [["", "All targets"], ...targets.map((target) => [target, target])]);
  for (const id of ["timeline-job", "logs-job"]) fill($(id), data.jobs.map((job, index) => [index, `${job.name} (${job.status})`]));
}

let rowLimit = PAGE;

function showGrid() {
  const words = $("search").value.toLowerCase().split(/\s+/);
  const [outcome, target] = [$("outcome").value, $("target").value];
  const fits = (run) => (!outcome || run.outcome === outcome) && (!target || run.job.target === target);
  const found = tests.filter((test) => words.every((word) => test.text.includes(word)) && test.runs.some(fits));
  const columns = target ? [target] : targets;
  const rows = found.slice(0, rowLimit).map((test) => {
    const width = test.nproc ? ` ×${test.nproc}` : "";
    const label = [make("span", { className: "name" }, test.name), make("span", { className: "muted" }, ` ${test.suite}${width}`)];
    return tableRow("td", [label, ...columns.map((column) => chip(test.runs.filter((run) => run.job.target === column)))]);
  });
  $("grid").replaceChildren(make("thead", {}, tableRow("th", ["Test", ...columns])), make("tbody", {}, ...rows));
  $("shown").textContent = `${found.length.toLocaleString("en")} of ${tests.length.toLocaleString("en")} tests`;
  $("more").hidden = found.length <= rowLimit;
}

function chip(runs) {
  if (!runs.length) return "";
  runs.sort((a, b) => a.order - b.order);
  const { outcome } = runs[0];
  const share = runs.length > 1 ? ` ${runs.filter((run) => run.outcome === outcome).length}/${runs.length}` : "";
  return make("button", { className: `chip ${outcome}`, onclick: () => showDetails(runs) }, spoken(outcome) + share);
}

function showDetails(runs) {
  $("details-body").replaceChildren(make("h2", {}, runs[0].test.name), ...runs.flatMap(describe));
  $("details").showModal();
}

function describe({ job, outcome, attempts, details }) {
  const tries = attempts.map(([number, , duration, devices]) => {
    const place = devices.length ? ` on device${devices.length > 1 ? "s" : ""} ${devices.join(", ")}` : "";
    return `${spoken(data.outcomes[number])} after ${seconds(duration)}${place}`;
  });
  const parts = [
    make("h3", { className: outcome }, `${job.name}: ${spoken(outcome)}`),
    make("p", { className: "muted" }, [tries.join(", then "), details?.note].filter(Boolean).join("; ")),
  ];
  for (const [message, detail] of details?.failures ?? []) {
    parts.push(make("h3", {}, message), detail ? make("pre", {}, detail) : "");
  }
  for (const [rank, text, log] of details?.output ?? []) {
    const index = job.logs.findIndex(([name]) => name === log);
    const link = make("a", { href: "#logs", onclick: () => openLog(job, index) }, "whole log");
    parts.push(make("h3", {}, `Output of rank ${rank} `, index < 0 ? "" : link), make("pre", {}, text));
  }
  if (details?.reproduce) parts.push(make("h3", {}, "Reproduce"), make("pre", {}, details.reproduce));
  return parts;
}

function showTimeline() {
  const job = data.jobs[$("timeline-job").value];
  if (!job) return;
  const spans = job.runs.flatMap((run) => run.attempts.map(([number, start, duration, devices]) => ({ run, number, start, duration, devices })));
  const end = spans.reduce((latest, span) => Math.max(latest, span.start + span.duration), job.duration) || 1;
  const percent = (value) => `${(100 * value) / end}%`;
  const tracks = new Map(Object.keys(job.devices).map((id) => [id, make("div", { className: "track" })]));
  const drawn = spans.sort((a, b) => Math.min(a.run.order, 6) - Math.min(b.run.order, 6) || b.duration - a.duration).slice(0, MAX_BARS);
  for (const { run, number, start, duration, devices } of drawn.reverse()) {
    for (const id of devices) {
      if (!tracks.has(id)) tracks.set(id, make("div", { className: "track" }));
      const title = `${run.test.name}: ${spoken(data.outcomes[number])}, ${seconds(duration)}`;
      const bar = make("button", { className: `bar ${data.outcomes[number]}`, title, onclick: () => showDetails([run]) }, run.test.name.split("::").pop());
      Object.assign(bar.style, { left: percent(start), width: percent(duration) });
      tracks.get(id).append(bar);
    }
  }
  const axis = make("div", { className: "track axis" });
  const ticks = Math.round(8 * 2 ** $("zoom").value);
  for (let tick = 0; tick < ticks; tick++) {
    axis.appendChild(make("span", {}, seconds((end * tick) / ticks))).style.left = percent((end * tick) / ticks);
  }
  const lane = (label, track) => make("div", { className: "lane" }, make("span", { title: label }, label), track);
  $("lanes").replaceChildren(lane("", axis), ...[...tracks].map(([id, track]) => lane(`device ${id}`, track)));
  $("lanes").style.width = `${100 * 2 ** $("zoom").value}%`;
  const software = Object.entries(job.software).map((entry) => entry.join(" "));
  const omitted = spans.length > drawn.length ? `the ${spans.length - drawn.length} shortest tests are not drawn` : "";
  $("host").textContent = [job.runner, ...new Set(Object.values(job.devices)), ...software, omitted].filter(Boolean).join(" · ");
}

function showLogList() {
  fill($("log"), (data.jobs[$("logs-job").value]?.logs ?? []).map(([name, title], index) => [index, `${title} (${name})`]));
  showLog();
}

function showLog() {
  const log = data.jobs[$("logs-job").value]?.logs[$("log").value];
  const text = log?.[2] ?? "This log is only in the job's own results.";
  $("log-text").textContent = text || "This rank printed nothing.";
}

function openLog(job, index) {
  $("details").close();
  $("logs-job").value = data.jobs.indexOf(job);
  showLogList();
  $("log").value = index;
  showLog();
}

function showArtifacts() {
  $("artifacts-link").hidden = !data.artifacts.length;
  for (const { title, url, files, rest } of data.artifacts) {
    $("artifacts-view").append(
      make("h3", {}, `${title} `, url ? make("a", { href: url }, "Download") : ""),
      make("ul", {}, ...files.map(([name, fate]) => make("li", {}, name, make("span", { className: "muted" }, ` ${fate}`)))),
      make("p", { className: "muted" }, rest),
    );
  }
}

function showUsage() {
  const minutes = (value) => (value / 60).toFixed(1);
  const rows = data.usage.map(([target, jobs, longest, busy, offered, fullness]) =>
    tableRow("td", [target, String(jobs), seconds(longest), minutes(offered), minutes(busy), `${Math.round(100 * fullness)}%`]));
  const heads = ["Target", "Jobs", "Longest job", "Device-minutes", "In tests", "Full"];
  $("usage-table").replaceChildren(make("thead", {}, tableRow("th", heads)), make("tbody", {}, ...rows));
}

function showView() {
  const links = [...document.querySelectorAll("nav a")];
  const current = links.find((link) => link.hash === location.hash) ?? links[0];
  for (const link of links) {
    link.ariaCurrent = link === current ? "page" : null;
    $(`${link.hash.slice(1)}-view`).hidden = link !== current;
  }
  if (current.hash === "#timeline") showTimeline();
}

for (const id of ["search", "outcome", "target"]) $(id).oninput = () => { rowLimit = PAGE; showGrid(); };
$("more").onclick = () => { rowLimit += 5 * PAGE; showGrid(); };
$("timeline-job").oninput = $("zoom").oninput = showTimeline;
$("logs-job").oninput = showLogList;
$("log").oninput = showLog;
$("details").onclick = (event) => event.target === $("details") && $("details").close();
window.onhashchange = showView;

showHeader();
showGrid();
showLogList();
showArtifacts();
showUsage();
showView();
