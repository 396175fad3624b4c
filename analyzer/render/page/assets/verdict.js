// The answer at the top of the page, and the remarks at its foot.
"use strict";

const VERDICTS = ["match", "diverged", "inconclusive"];

const factList = (facts) =>
  h(
    "dl.facts",
    facts.map(([label, text]) => [h("dt", label), h(`dd.${label}`, text)]),
  );

// Equal steps are folded into one cell across both sides.
function differenceTable({ difference }) {
  const cells = ([reference, candidate]) =>
    reference === candidate
      ? Object.assign(h("td.faint", reference), { colSpan: 2 })
      : [reference, candidate].map((text) => h("td", text || h("span.faint", "–")));
  return h(
    "table.difference",
    h("tr", h("th", "What differs: the reference"), h("th", "your program")),
    difference.map((line) => h("tr", cells(line))),
  );
}

function showButton(finding, choose) {
  const row = rowsById.get(finding.row);
  if (!row) return null;
  const button = h("button", "Show");
  button.addEventListener("click", (event) => {
    event.preventDefault();
    choose(row);
    byId("layer").scrollIntoView({ block: "start" });
    byId("layer").focus({ preventScroll: true });
  });
  return button;
}

function showVerdict(choose) {
  const verdict = VERDICTS[overview.verdict];
  const [first] = overview.findings.shown;
  const doubts = overview.doubts.shown;
  const headline = first ? `at ${first.place}` : verdict === "match" ? overview.outcome : doubts[0];
  const facts = first ? [...first.facts] : [];
  if (verdict === "inconclusive" && rows.length > 0) facts.push(["outcome", overview.outcome]);
  for (const doubt of doubts.slice(verdict === "inconclusive" ? 1 : 0)) facts.push(["doubt", doubt]);
  for (const remark of verdict === "match" ? overview.leftOut.shown : []) {
    if (!headline.includes(remark)) facts.push(["caveat", remark]);
  }
  for (const fork of overview.forks.shown) facts.push(["fork", fork]);
  facts.push(["coverage", overview.coverage]);

  document.title = visible(
    `${verdict.toUpperCase()}: ${overview.reference} and ${overview.candidate} · layerdiff`,
  );
  byId("verdict").className = verdict;
  const title = h("div.bar", h("span.badge", verdict), h("h1", headline), first && showButton(first, choose));
  fill(byId("verdict"), title, factList(facts), first && differenceTable(first));
}

function showOtherFindings(choose) {
  const others = findings.slice(overview.findings.shown.length > 0 ? 1 : 0);
  const omitted = overview.findings.omitted + overview.warnings.omitted;
  const entry = (finding) => {
    const badge = finding.isWarning ? h("span.badge.warning", "warning") : h("span.badge.diverged", "also");
    const summary = h("summary", badge, " ", h("b", finding.place), " ", h("span.faint", finding.cause));
    const details = h("details", summary, factList(finding.facts), differenceTable(finding));
    details.open = others.length <= 2;
    return h("div.other", details, showButton(finding, choose));
  };
  byId("others").hidden = others.length === 0;
  fill(
    byId("others"),
    others.map(entry),
    omitted > 0 && h("p.faint", `${whole(omitted)} more are in --json.`),
  );
}

function showRemarks() {
  const omitted = overview.doubts.omitted + overview.notes.omitted + overview.settings.omitted;
  fill(
    byId("remarks"),
    overview.notes.shown
      .filter((note) => !overview.forks.shown.includes(note))
      .map((note) => h("p", `Note: ${note}`)),
    overview.settings.shown.map((setting) => h("p", `Setting: ${setting}`)),
    omitted > 0 && h("p", `${whole(omitted)} more remarks are in --json.`),
    h(
      "p",
      "Reference ",
      h("code", overview.reference),
      ", candidate ",
      h("code", overview.candidate),
      `. layerdiff ${overview.version}.`,
    ),
  );
}
