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
      for (let above = row.node.parent; above; above = above.parent) above.holdsFault = true;
    }
  }
  return root;
}

const childrenOf = (node) => [...node.children.values()].sort((a, b) => a.start - b.start);

class ModuleTree {
  static LINE = 24;
  static UNFOLDED = 40; // a tree of this many rows starts with all of them in view

  constructor(choose, open) {
    Object.assign(this, { choose, open, view: byId("tree"), search: byId("search") });
    this.view.addEventListener("scroll", () => this.draw());
    this.search.addEventListener("input", () => {
      this.view.scrollTop = 0;
      this.hasMoved = false;
      this.list();
      if (!this.search.value) this.reveal();
    });
    this.search.addEventListener("keydown", (event) => {
      if (event.key === "Enter") this.openResult();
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

  matches(row) {
    row.searched ??= visible(`${row.label} ${row.type} ${standingWord(row.standing)}`).toLowerCase();
    return this.words.every((word) => row.searched.includes(word));
  }

  // The line that was moved to; else the very name that was typed, or the first match, in this run or any.
  result() {
    if (this.words.length === 0) return null;
    if (this.hasMoved && this.lines.includes(this.cursor)) return this.cursor.row;
    const found =
      this.lines.length > 0 ? this.lines.map(({ row }) => row) : rows.filter((row) => this.matches(row));
    return found.find((row) => visible(row.label).toLowerCase() === this.words.join(" ")) ?? found[0];
  }

  openResult() {
    const row = this.result();
    if (row) this.open(row);
  }

  isOpen(node) {
    return node.isOpen ?? this.section.rows.length <= ModuleTree.UNFOLDED;
  }

  list() {
    this.words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    this.lines = [];
    const descend = (parent) => {
      childrenOf(parent).forEach((node, index) => {
        node.place = index + 1;
        this.lines.push(node);
        if (this.isOpen(node)) descend(node);
      });
    };
    if (this.words.length === 0) descend(this.section.tree);
    else this.lines = this.section.rows.filter((row) => this.matches(row)).map((row) => row.node);
    this.next = this.result();

    const { omitted } = overview.rows;
    fill(
      byId("tree-note"),
      this.words.length > 0 && `${whole(this.lines.length)} of ${whole(this.section.rows.length)} match. `,
      this.next && this.lines.length === 0 && `Enter opens a match in ${this.next.section.title}. `,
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
    this.hasMoved = true;
    if (node.row) return this.choose(node.row);
    this.cursor = node;
    this.reveal();
  }

  canFold(node) {
    return this.words.length === 0 && node.children.size > 0;
  }

  // The keys of a tree view in the WAI-ARIA authoring practices.
  onKey(event) {
    const { cursor, lines } = this;
    const at = lines.indexOf(cursor);
    const go = (node) => lines.includes(node) && this.moveTo(node);
    const isOpen = this.canFold(cursor) && this.isOpen(cursor);
    const isClosed = this.canFold(cursor) && !isOpen;
    const activate = () => (cursor.row ? this.open(cursor.row) : this.setOpen(cursor, isClosed));
    const startsSo = (node) => this.nameOf(node).toLowerCase().startsWith(event.key.toLowerCase());
    const actions = {
      ArrowDown: () => go(lines[at + 1]),
      ArrowUp: () => go(lines[at - 1]),
      ArrowRight: () => (isClosed ? this.setOpen(cursor, true) : isOpen && go(lines[at + 1])),
      ArrowLeft: () => (isOpen ? this.setOpen(cursor, false) : go(cursor.parent)),
      Home: () => go(lines[0]),
      End: () => go(lines.at(-1)),
      Enter: activate,
      " ": activate,
    };
    const typeAhead = () => go(lines.slice(at + 1).find(startsSo) ?? lines.find(startsSo));
    const action = actions[event.key] ?? (event.key.length === 1 && typeAhead);
    if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  }

  nameOf(node) {
    return this.words.length > 0 ? node.row.label : node.name;
  }

  line(node, index) {
    const { row } = node;
    const isFlat = this.words.length > 0;
    const canFold = this.canFold(node);
    const twist = h("span.twist", canFold && (this.isOpen(node) ? "▾" : "▸"));
    const error = row?.metrics && (row.metrics.oneSided > 0 ? "NaN/Inf" : scientific(row.metrics.relL2));
    twist.ariaHidden = true;
    const mark = dot(row ? row.standing : "line");
    if (row) Object.assign(mark, { role: "img", ariaLabel: standingWord(row.standing) });
    const element = h(
      `div.node.${row?.standing ?? ""}.${row && row === this.next ? "next" : ""}`,
      !isFlat && twist,
      mark,
      h("span.name", this.nameOf(node)),
      h("span.type", row?.type),
      canFold && node.holdsFault && !this.isOpen(node) && h("span.inside", "fault inside"),
      h("span.error", error),
    );
    Object.assign(element, {
      id: `line-${index}`,
      role: "treeitem",
      ariaLevel: isFlat ? 1 : node.depth + 1,
      ariaPosInSet: isFlat ? index + 1 : node.place,
      ariaSetSize: isFlat ? this.lines.length : node.parent.children.size,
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
    const cursor = this.lines.indexOf(this.cursor);
    // A screen reader needs the cursor's line, wherever the view has been scrolled to.
    const shown = [...this.lines.keys()].filter((at) => at === cursor || (at >= first && at < first + count));
    fill(
      byId("tree-rows"),
      shown.map((at) => this.line(this.lines[at], at)),
    );
    this.view.hidden = this.lines.length === 0;
    if (cursor >= 0) this.view.setAttribute("aria-activedescendant", `line-${cursor}`);
    else this.view.removeAttribute("aria-activedescendant");
  }
}
