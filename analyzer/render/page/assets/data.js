// The report's data, as page_data.cpp writes it.
"use strict";

const { overview, details } = JSON.parse(document.getElementById("data").textContent);

const STANDINGS = ["identical", "rounding", "inherited", "unchecked", "fault", "missing", "warning"];
const standingWord = (standing) =>
  standing === "fault" && !overview.byName ? "at fault" : overview.standings[STANDINGS.indexOf(standing)];

function readMetrics([maxAbs, relL2, cosine, worstIndex, worstReference, worstCandidate, ...counts]) {
  const [referenceNan, candidateNan, referenceInf, candidateInf, oneSided] = counts;
  return {
    maxAbs: Number(maxAbs),
    relL2: Number(relL2),
    cosine: Number(cosine),
    worstIndex,
    worstReference: Number(worstReference),
    worstCandidate: Number(worstCandidate),
    referenceNan,
    candidateNan,
    referenceInf,
    candidateInf,
    oneSided,
  };
}

function readRow([id, process, rank, model, run, step, module, output, type, shape, standing, ...rest]) {
  const [metrics, ownDeviation, ownEpsilons, detail] = rest;
  return {
    id,
    process,
    rank,
    model,
    run,
    step,
    module,
    output,
    type,
    shape,
    label: (module || "<model>") + (output && `:${output}`),
    standing: STANDINGS[standing],
    metrics: metrics && readMetrics(metrics),
    ownDeviation: Number(ownDeviation),
    ownEpsilons: Number(ownEpsilons),
    detail: details[detail],
    findings: [],
  };
}

// A section is one call of a model in one process.
function sectionsOf(rows) {
  const sections = new Map();
  const hasProcesses = rows.some((row) => row.process > 0);
  for (const row of rows) {
    const key = `${row.process}/${row.rank}/${row.run}`;
    if (!sections.has(key)) {
      const process = row.rank !== null ? `rank ${row.rank}` : hasProcesses && `process ${row.process}`;
      const title = [process, `run ${row.run}`, row.step, row.model].filter(Boolean).join(", ");
      sections.set(key, { title, rows: [] });
    }
    row.section = sections.get(key);
    row.position = row.section.rows.push(row) - 1;
  }
  return [...sections.values()];
}

const rows = overview.rows.shown.map(readRow).sort((a, b) => a.id - b.id);
const rowsById = new Map(rows.map((row) => [row.id, row]));
const sections = sectionsOf(rows);
for (const warning of overview.warnings.shown) warning.isWarning = true;
const findings = [...overview.findings.shown, ...overview.warnings.shown];
for (const finding of findings) rowsById.get(finding.row)?.findings.push(finding);

const isAtFault = (row) => row.standing === "fault";
const bytesOf = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
