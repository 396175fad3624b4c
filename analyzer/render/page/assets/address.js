// The chosen layer, its run and the search, as the fragment of the page's address.
"use strict";

const namesakes = (row) => row.section.rows.filter((other) => other.label === row.label);

function fragmentOf(row, search) {
  const call = namesakes(row).indexOf(row);
  const fields = [
    row.rank !== null ? ["rank", row.rank] : row.process > 0 && ["process", row.process],
    ["run", row.run],
    ["layer", row.label],
    call > 0 && ["call", call + 1],
    search && ["search", search],
  ];
  return `#${new URLSearchParams(fields.filter(Boolean))}`;
}

// An address may have been typed, or come from another report, so each field only narrows the choice.
function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  let candidates = rows;
  for (const [field, property] of [
    ["rank", "rank"],
    ["process", "process"],
    ["run", "run"],
    ["layer", "label"],
  ]) {
    const fitting = candidates.filter((row) => String(row[property]) === fields.get(field));
    if (fitting.length > 0) candidates = fitting;
  }
  const isNamed = fields.has("run") && candidates[0].label === fields.get("layer");
  return {
    candidates: isNamed ? [candidates[Number(fields.get("call") ?? 1) - 1] ?? candidates[0]] : candidates,
    search: fields.get("search") ?? "",
  };
}
