// The timeline of a job's tests on its devices. Only the part around the visible one is drawn.

const LABEL_WIDTH = 80; // in pixels, as are the next three; report.css uses the same number
const NARROW_BAR = 6;
const GROUP_WIDTH = 160;
const ROW_HEIGHT = 24;
const MAX_ROWS = 8; // of tests that share one device
const MAX_ZOOM = 13; // browsers limit an element's width
const ROUNDING = 0.002; // seconds by which consecutive attempts may seem to overlap
const timeline = { layout: null, zoom: 0, centre: 0, scale: 1, drawnAt: 0, scrolledTo: 0, timer: 0 };

function setUpTimeline() {
  fill($("timeline-job"), jobOptions());
  $("timeline-job").onchange = () => go({ job: $("timeline-job").value, zoom: "", at: "" });
  $("zoom").oninput = () => go({ zoom: $("zoom").value, at: timeline.centre.toFixed(4) }, { replace: true });
  $("lanes-box").onscroll = followScroll;
  $("lanes").onkeydown = moveBetweenBars;
  window.addEventListener("resize", () => $("timeline-view").hidden || showTimeline(currentAddress()));
}

function showTimeline(address) {
  const job = jobNamed(address.job);
  const layout = (job.layout ??= layOut(job));
  const clamp = (value, most) => Math.min(Math.max(Number(value) || 0, 0), most);
  const zoom = clamp(address.zoom, layout.maxZoom);
  $("timeline-job").value = job.name;
  Object.assign($("zoom"), { max: layout.maxZoom, value: zoom, ariaValueText: `${Math.round(2 ** zoom)} times` });
  const software = Object.entries(job.software).map((entry) => entry.join(" "));
  $("host").textContent = [job.runner && `Runner ${job.runner}`, ...new Set(Object.values(job.devices)), ...software].filter(Boolean).join(" · ");
  const legend = layout.outcomes.map((outcome) => chip("span", outcome, {}, outcome.word));
  setChildren($("timeline-legend"), legend.length ? joined(legend, " ") : "No test of this job ran on a device.");
  placeTimeline(layout, zoom, clamp(address.at ?? layout.end / 2, layout.end), visibleWidth());
}

const visibleWidth = () => Math.max($("lanes-box").clientWidth - LABEL_WIDTH, 1);

function placeTimeline(layout, zoom, centre, width) {
  const scale = (width * 2 ** zoom) / layout.end;
  const isNew = layout !== timeline.layout || scale !== timeline.scale || centre !== timeline.centre;
  Object.assign(timeline, { layout, zoom, centre, scale });
  $("lanes").style.width = `${Math.floor(LABEL_WIDTH + scale * layout.end)}px`;
  $("lanes-box").scrollLeft = centre * scale - width / 2;
  timeline.scrolledTo = $("lanes-box").scrollLeft;
  if (isNew) drawLanes();
  showRange();
}

function followScroll() {
  const left = $("lanes-box").scrollLeft;
  if ($("timeline-view").hidden || left === timeline.scrolledTo) return;
  timeline.scrolledTo = left;
  timeline.centre = Number(((left + visibleWidth() / 2) / timeline.scale).toFixed(4));
  if (Math.abs(left - timeline.drawnAt) > visibleWidth() / 2) drawLanes();
  showRange();
  // Browsers limit how often the address may change.
  const from = location.hash;
  clearTimeout(timeline.timer);
  timeline.timer = setTimeout(() => location.hash === from && go({ at: timeline.centre }, { replace: true }), 150);
}

function showRange() {
  const left = $("lanes-box").scrollLeft;
  const [from, to] = [left, left + visibleWidth()].map((x) => clock(x / timeline.scale, 20 / timeline.scale));
  $("range").textContent = timeline.zoom ? `Showing ${from} to ${to}` : `The whole job, ${duration(timeline.layout.end)}`;
}

// Formats a time with as many decimals as a difference of `step` needs.
function clock(seconds, step) {
  const decimals = Math.min(Math.max(Math.ceil(-Math.log10(step)), 0), 4);
  const rounded = Number(seconds.toFixed(decimals));
  const rest = `${(rounded % 60).toFixed(decimals)} s`;
  return rounded < 60 ? rest : `${Math.floor(rounded / 60)} min${rounded % 60 ? ` ${rest}` : ""}`;
}

// Sorts a job's attempts into a lane per device, and those that overlap into rows of that lane.
function layOut(job) {
  const spans = job.results
    .flatMap((result) => result.attempts.map(([index, start, length, devices]) => ({ result, outcome: outcomes[index], start, end: start + length, devices })))
    .filter((span) => span.devices.length)
    .sort((a, b) => a.start - b.start);
  const lanes = new Map(Object.keys(job.devices).map((id) => [id, []]));
  let [end, shortest] = [job.duration, Infinity];
  for (const span of spans) {
    end = Math.max(end, span.end);
    shortest = Math.min(shortest, span.end - span.start);
    for (const id of span.devices) {
      if (!lanes.has(id)) lanes.set(id, []);
      const rows = lanes.get(id);
      let row = rows.find((each) => each.end <= span.start + ROUNDING);
      if (!row && rows.length < MAX_ROWS) rows.push((row = { end: 0, spans: [] }));
      row ??= rows.at(-1);
      row.spans.push(span);
      row.end = Math.max(row.end, span.end);
    }
  }
  end ||= 1;
  const maxZoom = Math.min(Math.max(Math.ceil(Math.log2(end / shortest)) - 2, 3), MAX_ZOOM);
  const byDevice = [...lanes].sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }));
  return { lanes: byDevice, end, maxZoom, outcomes: [...new Set(spans.map((span) => span.outcome))].sort(byOrder) };
}

function drawLanes() {
  const focused = document.activeElement.barKey;
  const [left, width] = [$("lanes-box").scrollLeft, visibleWidth()];
  const [from, to] = [left - width, left + 2 * width].map((x) => x / timeline.scale);
  timeline.drawnAt = left;
  const lane = (label, track) => make("div", { className: "lane" }, make("span", { title: label }, label), track);
  const lanes = timeline.layout.lanes.map(([id, rows]) => {
    const bars = rows.flatMap((row, index) => groupsOf(row.spans, from, to).map((group) => bar(group, id, index)));
    bars.sort((a, b) => a.start - b.start);
    // The Tab key stops once in each lane, at the first bar in sight.
    const first = bars.find((each) => each.start * timeline.scale >= left) ?? bars.at(-1);
    if (first) first.tabIndex = 0;
    const track = make("div", { className: "track", role: "group", ariaLabel: `Device ${id}` }, bars);
    track.style.height = `${Math.max(rows.length, 1) * ROW_HEIGHT}px`;
    return lane(`device ${id}`, track);
  });
  setChildren($("lanes"), lane("", axis(from, to)), lanes);
  if (focused) [...$("lanes").querySelectorAll(".bar")].find((each) => each.barKey === focused)?.focus({ preventScroll: true });
}

function axis(from, to) {
  const least = 110 / timeline.scale;
  const power = 10 ** Math.floor(Math.log10(least));
  const steps = least > 10 && least <= 3600 ? [15, 30, 60, 120, 300, 600, 1800, 3600] : [1, 2, 5, 10].map((each) => each * power);
  const step = steps.find((each) => each >= least);
  const track = make("div", { className: "track axis", ariaHidden: "true" });
  for (let tick = Math.max(Math.floor(from / step), 0); tick * step < Math.min(to, timeline.layout.end); tick++) {
    track.appendChild(make("span", {}, clock(tick * step, step))).style.left = `${tick * step * timeline.scale}px`;
  }
  return track;
}

// Joins neighbouring attempts that are too short to draw singly. Only those with the same outcome are joined.
function groupsOf(spans, from, to) {
  const pixels = (seconds) => seconds * timeline.scale;
  const latest = new Map();
  const groups = [];
  for (const span of spans) {
    if (span.end < from || span.start > to) continue;
    const narrow = pixels(span.end - span.start) < NARROW_BAR;
    const group = latest.get(span.outcome);
    const adjoins = group?.narrow && narrow && pixels(span.start - group.end) < 3 && pixels(span.end - group.start) < GROUP_WIDTH;
    const overlaps = group && span.start + ROUNDING < group.end; // the lane has run out of rows
    if (overlaps || (adjoins && timeline.zoom < timeline.layout.maxZoom)) {
      group.end = Math.max(group.end, span.end);
      group.size++;
      group.covered ||= group !== groups.at(-1); // by a bar of another outcome, which would hide its text
    } else {
      groups.push({ ...span, narrow, size: 1 });
      latest.set(span.outcome, groups.at(-1));
    }
  }
  return groups;
}

function bar({ result, outcome, start, end, size, covered }, device, row) {
  const width = (end - start) * timeline.scale;
  const name = size > 1 ? count(size, "test") : result.test.name;
  const title = `${name}: ${outcome.word}, ${duration(end - start)}`;
  const at = ((start + end) / 2).toFixed(4);
  const zoom = Math.min(timeline.zoom + 3, timeline.layout.maxZoom);
  const open = () => go({ ...resultFields(result.test, result.job.target), at: timeline.centre });
  const zoomIn = () => {
    go({ zoom, at });
    $("zoom").focus(); // this bar is gone
  };
  const properties = { type: "button", tabIndex: -1, title, ariaLabel: title, start, barKey: `${device} ${row} ${start}` };
  const element = make("button", { ...properties, onclick: size > 1 ? zoomIn : open }, width > 50 && !covered && name.split("::").pop());
  element.className = `bar ${outcome.id}${size > 1 ? " group" : ""}`;
  // A worse outcome is drawn over a better one, so that a short failure is never covered.
  const zIndex = outcomes.length - outcome.order;
  Object.assign(element.style, { left: `${start * timeline.scale}px`, width: `${width}px`, top: `${row * ROW_HEIGHT}px`, zIndex });
  return element;
}

function moveBetweenBars(event) {
  if (event.altKey || !["ArrowLeft", "ArrowRight"].includes(event.key)) return;
  const next = event.key === "ArrowLeft" ? event.target.previousElementSibling : event.target.nextElementSibling;
  if (!next) return;
  event.preventDefault();
  [event.target.tabIndex, next.tabIndex] = [-1, 0];
  next.focus();
}
