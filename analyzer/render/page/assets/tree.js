// The module tree of one run, with search. Only the lines in view are in the document.
"use strict";

function treeOf(rows) {
  const branch = (name, parent, start) => ({
    name,
    parent,
    start,
    children: new Map(),
    rows: [],
    depth: parent.depth + 1,
  });
  const root = { children: new Map(), depth: -1 };
  const modules = new Set();
  for (const row of rows) {
    let node = root;
    for (const name of (row.module || "<model>").split(/(?<=[^.])\.(?=[^.])/)) {
      if (!node.children.has(name)) node.children.set(name, branch(name, node, row.position));
      node = node.children.get(name);
    }
    node.rows.push(row);
    modules.add(node);
  }
  // A module with several calls or outputs gets a line for each.
  for (const node of modules) {
    const calls = new Map();
    const plain = node.rows.filter((row) => !row.output);
    for (const row of node.rows) {
      calls.set(row.output, (calls.get(row.output) ?? 0) + 1);
      const call = calls.get(row.output);
      const name = row.output ? `:${row.output}${call > 1 ? `, call ${call}` : ""}` : `call ${call}`;
      const isOnly = node.rows.length === 1 || (plain.length === 1 && !row.output);
      row.node = isOnly ? node : branch(name, node, row.position);
      row.node.row = row;
      if (!isOnly) node.children.set(row, row.node);
      else if (row.output) node.name += name;
      if (!isAtFault(row)) continue;
      for (let above = row.node; above; above = above.parent) above.holdsFault = true;
    }
  }
  return root;
}

class ModuleTree {
  static LINE = 24;
  static UNFOLDED = 40; // a tree of this many rows starts with all of them in view

  constructor(choose) {
    this.choose = choose;
    this.view = byId("tree");
    this.search = byId("search");
    this.view.addEventListener("scroll", () => this.draw());
    this.search.addEventListener("input", () => {
      this.view.scrollTop = 0;
      this.list();
      if (!this.search.value) this.reveal();
    });
    this.search.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && this.words.length > 0 && this.lines.length > 0) choose(this.lines[0].row);
      if (event.key === "ArrowDown" || event.key === "ArrowUp") this.onKey(event);
    });
    this.view.addEventListener("keydown", (event) => this.onKey(event));
  }

  show(row) {
    this.section = row.section;
    this.section.tree ??= treeOf(this.section.rows);
    this.cursor = row.node;
    for (let above = row.node.parent; above; above = above.parent) above.isOpen = true;
    this.list();
    this.reveal();
  }

  isOpen(node) {
    return node.isOpen ?? this.section.rows.length <= ModuleTree.UNFOLDED;
  }

  list() {
    this.words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    this.lines = [];
    const descend = (parent) => {
      for (const node of [...parent.children.values()].sort((a, b) => a.start - b.start)) {
        this.lines.push(node);
        if (this.isOpen(node)) descend(node);
      }
    };
    const matches = (row) => {
      row.searched ??= visible(`${row.label} ${row.type} ${standingWord(markOf(row))}`).toLowerCase();
      return this.words.every((word) => row.searched.includes(word));
    };
    if (this.words.length === 0) descend(this.section.tree);
    else this.lines = this.section.rows.filter(matches).map((row) => row.node);

    const { omitted } = overview.rows;
    fill(
      byId("tree-note"),
      this.words.length > 0 && `${whole(this.lines.length)} of ${whole(this.section.rows.length)} match. `,
      omitted > 0 && `${whole(omitted)} layers are left out to keep this page small; --json has them all.`,
    );
    byId("tree-rows").style.height = `${this.lines.length * ModuleTree.LINE}px`;
    this.draw();
  }

  reveal() {
    const top = this.lines.indexOf(this.cursor) * ModuleTree.LINE;
    const { scrollTop, clientHeight } = this.view;
    if (top >= 0 && (top < scrollTop || top + ModuleTree.LINE > scrollTop + clientHeight))
      this.view.scrollTop = top - clientHeight / 3;
    this.draw();
  }

  setOpen(node, isOpen) {
    node.isOpen = isOpen;
    this.list();
  }

  moveTo(node) {
    if (node.row) return this.choose(node.row);
    this.cursor = node;
    this.reveal();
  }

  onKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const next = step && this.lines[this.lines.indexOf(this.cursor) + step];
    if (next) this.moveTo(next);
    else if (event.key === "ArrowRight" || event.key === "ArrowLeft")
      this.setOpen(this.cursor, event.key === "ArrowRight");
    else return;
    event.preventDefault();
  }

  line(node, index) {
    const { row } = node;
    const isFlat = this.words.length > 0;
    const canFold = !isFlat && node.children.size > 0;
    const twist = h("span.twist", canFold && (this.isOpen(node) ? "▾" : "▸"));
    const error = row?.metrics && (row.metrics.oneSided > 0 ? "NaN/Inf" : scientific(row.metrics.relL2));
    const element = h(
      `div.node.${node.holdsFault ? "holds-fault" : ""}`,
      !isFlat && twist,
      dot(row ? markOf(row) : "line"),
      h("span.name", isFlat ? row.label : node.name),
      h("span.type", row?.type),
      h("span.error", error),
    );
    Object.assign(element, {
      role: "treeitem",
      ariaSelected: node === this.cursor,
      title: visible(row?.label ?? node.name),
    });
    if (canFold) element.ariaExpanded = this.isOpen(node);
    element.style.top = `${index * ModuleTree.LINE}px`;
    element.style.paddingLeft = `${isFlat ? 6 : Math.min(node.depth, 10) * 12}px`;
    element.addEventListener("click", (event) => {
      const onlyFolds = canFold && (event.target === twist || !row);
      if (canFold) this.setOpen(node, !(onlyFolds && this.isOpen(node)));
      if (!onlyFolds) this.moveTo(node);
    });
    return element;
  }

  draw() {
    const first = Math.max(0, Math.floor(this.view.scrollTop / ModuleTree.LINE) - 4);
    const count = Math.ceil(innerHeight / ModuleTree.LINE) + 8;
    fill(
      byId("tree-rows"),
      this.lines.slice(first, first + count).map((node, i) => this.line(node, first + i)),
    );
  }
}
