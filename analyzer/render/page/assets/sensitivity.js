// The modules as bars, in the order of any column.
"use strict";

function showSensitivity() {
  const { shown, omitted } = overview.sensitivity;
  if (shown.length === 0) return;
  byId("sensitivity").hidden = false;
  if (omitted > 0) byId("sensitivity-note").append(`; ${whole(omitted)} more are in --json`);
  const modules = shown.map(([name, ownError, effect]) => [name || "<model>", Number(ownError), Number(effect)]);
  const largest = (column) => Math.max(...modules.map((module) => module[column]).filter(Number.isFinite));
  const scales = [0, largest(1), largest(2)];
  const bar = (module, column) => {
    const mark = h("span.length");
    mark.style.width = `${Math.min(100, (100 * module[column]) / scales[column] || 0)}%`;
    return h("td", h("span.measure", scientific(module[column]), h("span", mark)));
  };
  const body = h("tbody");
  const headers = ["Module", "Own error", "Effect on the output"].map((title, column) => {
    const button = h("button", title);
    button.addEventListener("click", () => sortBy(column));
    return h("th", button);
  });
  function sortBy(column) {
    const before = headers[column].ariaSort;
    const ascends = before ? before === "descending" : column === 0;
    for (const header of headers) header.ariaSort = null;
    headers[column].ariaSort = ascends ? "ascending" : "descending";
    const order = column === 0 ? (a, b) => a.localeCompare(b, "en", { numeric: true }) : (a, b) => a - b;
    modules.sort((a, b) => order(a[column], b[column]) * (ascends ? 1 : -1));
    fill(
      body,
      modules.map((module) => h("tr", h("td", module[0]), bar(module, 1), bar(module, 2))),
    );
  }
  fill(byId("ranking"), h("table", h("thead", h("tr", headers)), body));
  sortBy(2);
}
