// Starts the page, and draws what its address names.

const views = [
  { id: "tests", show: showTests, exists: true },
  { id: "timeline", show: showTimeline, exists: data.jobs.length > 0 },
  { id: "logs", show: showLogs, exists: data.jobs.length > 0 },
  { id: "artifacts", exists: data.artifacts.length > 0 },
  { id: "lint", exists: data.findings.length > 0 },
  { id: "usage", exists: data.jobs.length > 0 },
];

function showPage() {
  const address = currentAddress();
  const current = views.find(({ id, exists }) => exists && id === address.view) ?? views[0];
  for (const view of views) {
    Object.assign($(`${view.id}-link`), { hidden: !view.exists, ariaCurrent: view === current ? "page" : null });
    $(`${view.id}-view`).hidden = view !== current;
  }
  // The view's link leads back to it as it was left.
  $(`${current.id}-link`).href = hashOf({ ...address, ...NO_RESULT, view: current.id });
  current.show?.(address);
  showDetails(address);
  document.title = ($("details").open ? `${address.test} · ` : "") + $("headline").textContent;
}

for (const step of [drawHeader, drawArtifacts, drawFindings, drawUsage, setUpTests, setUpDetails, setUpTimeline, setUpLogs]) step();
window.addEventListener("popstate", showPage); // also follows every link within the page
showPage();
