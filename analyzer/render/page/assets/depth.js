// Error against depth, on a log scale. A click chooses a layer, and a drag zooms in.
"use strict";

const hasOwnError = (row) => row.ownDeviation > 0 && row.ownDeviation < Infinity;

class DepthChart {
  static MARGIN = { left: 58, right: 14, top: 12, bottom: 24 };
  static LANE = 20; // for the values that a log scale has no place for
  static SHORTEST_DRAG = 6;

  constructor(canvas, choose) {
    this.canvas = canvas;
    addTip(canvas, (x, y) => this.describe(this.rowAt(x, y)));
    canvas.addEventListener("pointerdown", (event) => {
      this.drag = [event.offsetX, event.offsetX];
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!this.drag) return;
      this.drag[1] = event.offsetX;
      this.draw();
    });
    canvas.addEventListener("pointercancel", () => (this.drag = null));
    canvas.addEventListener("pointerup", (event) => {
      if (!this.drag) return;
      const [from, to] = this.drag.sort((a, b) => a - b);
      this.drag = null;
      if (to - from < DepthChart.SHORTEST_DRAG) choose(this.rowAt(event.offsetX, event.offsetY));
      else this.zoom(this.positionAt(from), this.positionAt(to) + 1);
    });
    byId("unzoom").addEventListener("click", () => this.zoom(0, this.rows.length));
  }

  show(row) {
    const isInView = this.rows === row.section.rows && row.position >= this.begin && row.position < this.end;
    this.chosen = row;
    if (this.rows !== row.section.rows) this.setRows(row.section.rows);
    if (isInView) this.draw();
    else this.zoom(0, this.rows.length);
  }

  setRows(rows) {
    this.rows = rows;
    const errors = rows.flatMap((row) => [row.metrics?.relL2, row.ownDeviation]);
    const decades = errors.filter((error) => error > 0 && error < Infinity).map(Math.log10);
    if (decades.length === 0) decades.push(-7);
    this.low = Math.floor(decades.reduce((a, b) => Math.min(a, b)));
    this.high = Math.max(this.low + 2, Math.ceil(decades.reduce((a, b) => Math.max(a, b))));
    const lanes = new Set(rows.map((row) => this.laneOf(row)));
    this.lanesAbove = ["NaN/Inf"].filter((lane) => lanes.has(lane));
    this.lanesBelow = ["0", "no pair"].filter((lane) => lanes.has(lane));

    const marks = STANDINGS.filter((mark) => rows.some((row) => row.standing === mark));
    const hasOwn = rows.some(hasOwnError);
    fill(
      byId("depth-legend"),
      marks.map((mark) => h("span", dot(mark), standingWord(mark))),
      hasOwn && h("span", h("span.dot.own"), "own error, replayed on your inputs"),
    );
  }

  zoom(begin, end) {
    Object.assign(this, { begin, end });
    byId("unzoom").hidden = end - begin === this.rows.length;
    this.draw();
  }

  laneOf({ metrics }) {
    if (!metrics) return "no pair";
    if (metrics.oneSided > 0 || !Number.isFinite(metrics.relL2)) return "NaN/Inf";
    return metrics.relL2 === 0 ? "0" : null;
  }

  xOf(position) {
    return DepthChart.MARGIN.left + (position - this.begin + 0.5) * this.step;
  }

  positionAt(x) {
    const position = this.begin + Math.floor((x - DepthChart.MARGIN.left) / this.step);
    return Math.max(this.begin, Math.min(this.end - 1, position));
  }

  yOfError(error) {
    return this.bottom - ((Math.log10(error) - this.low) / (this.high - this.low)) * (this.bottom - this.top);
  }

  yOfLane(lane) {
    if (this.lanesAbove.includes(lane)) return this.top - DepthChart.LANE;
    return this.bottom + DepthChart.LANE * (this.lanesBelow.indexOf(lane) + 1);
  }

  yOf(row) {
    const lane = this.laneOf(row);
    return lane ? this.yOfLane(lane) : this.yOfError(row.metrics.relL2);
  }

  // Where many layers share a pixel, one at fault is the likeliest target.
  rowAt(x, y) {
    const near = this.rows.slice(this.positionAt(x - 4), this.positionAt(x + 4) + 1);
    const distance = (row) => Math.hypot(this.xOf(row.position) - x, this.yOf(row) - y) - 8 * isAtFault(row);
    return near.reduce((best, row) => (distance(row) < distance(best) ? row : best));
  }

  describe(row) {
    return [
      row.label,
      row.metrics
        ? `rel L2 ${scientific(row.metrics.relL2)}, ${standingWord(row.standing)}`
        : standingWord(row.standing),
      hasOwnError(row) && `own error ${scientific(row.ownDeviation)}`,
    ];
  }

  draw() {
    const { pen, width, height } = surface(this.canvas);
    const { MARGIN, LANE } = DepthChart;
    this.step = (width - MARGIN.left - MARGIN.right) / (this.end - this.begin);
    this.top = MARGIN.top + LANE * this.lanesAbove.length;
    this.bottom = height - MARGIN.bottom - LANE * this.lanesBelow.length;
    const shown = this.rows.slice(this.begin, this.end);

    pen.fillStyle = colour("chosen");
    const band = Math.max(3, Math.min(this.step, 28));
    if (shown.includes(this.chosen))
      pen.fillRect(this.xOf(this.chosen.position) - band / 2, 0, band, height - 16);
    if (this.drag) pen.fillRect(this.drag[0], 0, this.drag[1] - this.drag[0], height - 16);
    this.drawAxes(pen, width, height);
    this.drawLine(pen, shown);
    this.drawMarks(pen, shown);
  }

  drawAxes(pen, width, height) {
    const { left, right } = DepthChart.MARGIN;
    const rule = (label, y) => {
      pen.fillStyle = colour("line");
      pen.fillRect(left, Math.round(y), width - left - right, 1);
      write(pen, label, left - 8, y, "right");
    };
    const stride = Math.ceil(((this.high - this.low) * 18) / (this.bottom - this.top));
    for (let decade = this.high; decade >= this.low; decade -= stride)
      rule(`1e${decade}`, this.yOfError(10 ** decade));
    for (const lane of [...this.lanesAbove, ...this.lanesBelow]) rule(lane, this.yOfLane(lane));

    let free = left;
    for (let position = this.begin; position < this.end; ++position) {
      const x = this.xOf(position);
      if (x < free) continue;
      const { label } = this.rows[position];
      const text = label.length > 24 ? `…${label.slice(-23)}` : label;
      const half = pen.measureText(visible(text)).width / 2;
      if (x - half < free - 12 || x + half > width) continue;
      write(pen, text, x, height - 7, "center");
      pen.fillRect(x, height - 18, 1, 4);
      free = x + half + 44;
    }
  }

  drawLine(pen, shown) {
    pen.beginPath();
    for (const row of shown) {
      if (row.metrics) pen.lineTo(this.xOf(row.position), this.yOf(row));
    }
    pen.strokeStyle = colour("identical");
    pen.lineWidth = 1;
    pen.stroke();
  }

  drawMarks(pen, shown) {
    const radius = Math.max(1.2, Math.min(3.5, this.step / 2.5));
    const [ink, paper, fault] = ["ink", "panel", "fault"].map(colour);
    const dots = (mark, size) => {
      pen.fillStyle = colour(mark);
      for (const row of shown.filter((row) => row.standing === mark)) {
        pen.beginPath();
        pen.arc(this.xOf(row.position), this.yOf(row), size, 0, 2 * Math.PI);
        pen.fill();
      }
    };
    for (const mark of STANDINGS.filter((mark) => mark !== "fault")) dots(mark, radius);
    dots("fault", 5);
    for (const row of shown.filter(hasOwnError)) {
      const [x, y, size] = [
        this.xOf(row.position),
        this.yOfError(row.ownDeviation),
        isAtFault(row) ? 9 : radius,
      ];
      pen.beginPath();
      for (const [dx, dy] of [
        [0, -1],
        [1, 0],
        [0, 1],
        [-1, 0],
      ])
        pen.lineTo(x + dx * size, y + dy * size);
      pen.closePath();
      pen.strokeStyle = isAtFault(row) ? fault : ink;
      pen.stroke();
    }
    const first = shown.find(isAtFault);
    if (!first) return;
    const x = this.xOf(first.position);
    const isLeft = x > this.canvas.clientWidth / 4;
    const at = [x + (isLeft ? -13 : 13), Math.max(7, this.yOf(first) - (isLeft ? 0 : 12))];
    pen.font = "600 12px system-ui, sans-serif";
    Object.assign(pen, {
      strokeStyle: paper,
      lineWidth: 4,
      lineJoin: "round",
      textAlign: isLeft ? "right" : "left",
    });
    pen.strokeText(visible(first.label), ...at);
    write(pen, first.label, ...at, pen.textAlign, "fault");
  }
}
