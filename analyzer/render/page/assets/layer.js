// The chosen layer: its metrics, operators and figures.
"use strict";

const heading = (title, ...remark) => h("h3", title, h("span.faint", remark));

const tile = (title, name, text) => h("div", h("dt", title), h(`dd.${name}`, text));

function ownErrorTile(row) {
  if (overview.byName) return null;
  if (row.standing === "fault" && Number.isFinite(row.ownEpsilons))
    return tile("own error", "own-error", `${general(row.ownEpsilons)} × eps`);
  return (
    Number.isFinite(row.ownDeviation) && tile("own error", "own-deviation", scientific(row.ownDeviation, 4))
  );
}

function metricTiles(row) {
  const { metrics } = row;
  const counts = (title, name, reference, candidate) =>
    reference + candidate > 0 && tile(`${title}: reference, candidate`, name, `${reference}, ${candidate}`);
  const worst = [metrics.worstReference, metrics.worstCandidate].map((value) => general(value, 7));
  return h(
    "dl.metrics",
    tile("max abs", "max-abs", scientific(metrics.maxAbs, 4)),
    tile("relative L2", "rel-l2", scientific(metrics.relL2, 4)),
    tile("cosine", "cosine", metrics.cosine.toFixed(7)),
    ownErrorTile(row),
    counts("NaN", "nan", metrics.referenceNan, metrics.candidateNan),
    counts("Inf", "inf", metrics.referenceInf, metrics.candidateInf),
    row.standing !== "identical" &&
      h(
        "div.wide",
        h("dt", "worst element ", h("span.worst-index", shapeText(metrics.worstIndex))),
        h(
          "dd",
          h("span.worst-reference", worst[0]),
          h("span.faint", " → "),
          h("span.worst-candidate", worst[1]),
        ),
      ),
  );
}

function operatorTable({ operators, omittedOperators }, standing) {
  if (operators.length === 0) return null;
  const argument = ([name, value, differs]) =>
    h(`${differs ? "mark" : "span"}.argument`, h("span.faint", `${name}=`), value);
  const cell = (operator) =>
    h("td", operator ? [h("b", operator.name), operator.arguments.map(argument)] : h("span.faint", "–"));
  return [
    heading(
      "Operators",
      omittedOperators > 0 && `after ${whole(omittedOperators)} more`,
    ),
    h(
      `table.operators.${standing}`,
      h("tr", h("th", "Reference"), h("th", "Candidate")),
      operators.map((pair) => h("tr", pair.map(cell))),
    ),
  ];
}

function plotFigures({ plots: { maps, values, errors, profiles }, dimensions }) {
  const group = maps.rowGroup * maps.columnGroup;
  return [
    heading(
      "Heat maps",
      h("code", maps.plane),
      errors.counts.length > 0 && ", through the worst element",
      maps.rowDim === null && maps.rows > 1 && ", wrapped into rows",
      group > 1 && `; a cell shows the worst of ${whole(group)} elements`,
    ),
    heatMaps(maps),
    profiles.length > 0 && [
      heading(
        "Where the error lies",
        dot("inherited"),
        " max abs ",
        dot("faint"),
        " RMS ",
        profiles[0].nonFinite.some(Boolean) && [dot("non-finite"), " NaN or Inf on one side"],
      ),
      h(
        "div.figures",
        profiles.map((profile) => errorProfile(profile, dimensions)),
      ),
    ],
    heading("Histograms", "counts on a log scale"),
    h("div.figures.histograms", valueHistogram(values), errorHistogram(errors)),
  ];
}

// Why there are no figures.
function absence(row) {
  const { detail, metrics } = row;
  if (detail?.candidateShape)
    return h("p", `The candidate's shape is ${shapeText(detail.candidateShape)}, so no elements correspond.`);
  if (!metrics)
    return h("p", "Nothing in the candidate with recorded values corresponds to this, element by element.");
  if (detail?.plots) return null;
  const reason = detail ? "Its values could not be read." : "This page has no figures for it.";
  return h("p.faint", `${reason} For its values, run `, h("code", "layerdiff show REF CAND NAME"), ".");
}

function showLayer(row) {
  const { detail } = row;
  const mark = row.standing;
  const facts = [row.type, shapeText(row.shape), sections.length > 1 && row.section.title].filter(Boolean);
  const cause = (finding) => h("p", h("b", finding.isWarning ? "Warning: " : "Cause: "), finding.facts[0][1]);
  fill(
    byId("layer"),
    h(
      "div.bar",
      h("h2", row.label),
      h("span.faint", facts.join(" · ")),
      h("div.legend", h("span", dot(mark), standingWord(mark))),
    ),
    row.findings.map(cause),
    row.metrics && metricTiles(row),
    row.metrics?.oneSided > 0 &&
      h(
        "p",
        h("b", `${whole(row.metrics.oneSided)} values are NaN or Inf on one side only.`),
        " The metrics are of the others.",
      ),
    absence(row),
    detail?.partShape &&
      h("p.faint", `The metrics and figures are of a ${shapeText(detail.partShape)} part of it.`),
    detail?.pictures && [
      heading("Pictures", "each scaled to its own range, with channels as red, green, blue"),
      pictures(detail.pictures),
    ],
    detail && operatorTable(detail, row.standing),
    detail?.plots && plotFigures(detail),
  );
  redrawPlots();
}

function redrawPlots() {
  for (const canvas of document.querySelectorAll("canvas.plot")) canvas.redraw();
}
