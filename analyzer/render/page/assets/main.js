// Ties the parts together around one chosen layer.
"use strict";

// A finding, or else the first gap in a comparison that is in doubt, or else the largest error.
function mostTelling(candidates) {
  const found = findings.map((finding) => rowsById.get(finding.row)).find((row) => candidates.includes(row));
  const missing = VERDICTS[overview.verdict] === "inconclusive" && candidates.find((row) => !row.metrics);
  const error = ({ metrics }) => (!metrics ? -1 : metrics.oneSided > 0 ? Infinity : metrics.relL2);
  return (
    found ||
    candidates.find(isAtFault) ||
    missing ||
    candidates.reduce((a, b) => (error(b) > error(a) ? b : a))
  );
}

function startBrowser() {
  const runs = byId("run");
  const chart = new DepthChart(byId("depth-chart"), choose);
  const search = byId("search");
  const tree = new ModuleTree(choose, open);
  let chosen;
  function show(row) {
    chosen = row;
    runs.selectedIndex = sections.indexOf(row.section);
    showLayer(row);
    chart.show(row);
    tree.show(row);
  }
  function choose(row) {
    if (row !== chosen) history.pushState(null, "", fragmentOf(row, search.value));
    show(row);
  }
  function open(row) {
    choose(row);
    byId("layer").scrollIntoView({ block: "nearest" });
  }
  function followAddress() {
    const address = readAddress();
    search.value = address.search;
    show(mostTelling(address.candidates));
  }
  search.addEventListener("input", () => history.replaceState(null, "", fragmentOf(chosen, search.value)));
  addEventListener("popstate", followAddress);

  byId("depth").hidden = byId("browser").hidden = false;
  fill(
    byId("depth-title"),
    overview.byName ? "Relative error of each tensor" : "Relative error against depth",
  );
  fill(
    runs,
    sections.map(({ title, rows }) => h("option", title, rows.some(isAtFault) && " (at fault)")),
  );
  runs.hidden = sections.length === 1;
  runs.addEventListener("change", () => choose(mostTelling(sections[runs.selectedIndex].rows)));
  const redraw = () => {
    chart.draw();
    tree.draw();
    redrawPlots();
  };
  addEventListener("resize", redraw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  followAddress();
  return choose;
}

const chooseLayer = rows.length > 0 ? startBrowser() : null;
showVerdict(chooseLayer);
showOtherFindings(chooseLayer);
showLosses();
showSensitivity();
showRemarks();
