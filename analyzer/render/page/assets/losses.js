// The two loss curves of a training run.
"use strict";

function drawLosses() {
  const { points, atFault } = overview.losses;
  const { pen, width, height } = surface(byId("loss-chart"));
  const values = points.flatMap(([, ...both]) => both).filter(Number.isFinite);
  const [low, high] = values.length > 0 ? [Math.min(...values), Math.max(...values)] : [0, 1];
  const lastStep = points.at(-1)[0];
  const xOf = (step) => 64 + ((width - 80) * step) / Math.max(1, lastStep);
  const yOf = (loss) => 10 + ((height - 34) * (high - loss)) / (high - low || 1);
  for (const loss of new Set([low, high])) write(pen, general(loss), 56, yOf(loss), "right");
  write(pen, "step 0", xOf(0), height - 8, "left");
  if (lastStep > 0) write(pen, whole(lastStep), xOf(lastStep), height - 8, "right");
  if (atFault !== null) {
    pen.fillStyle = colour("fault");
    pen.fillRect(xOf(atFault) - 0.5, 4, 1, height - 24);
  }
  // The wider line shows from under the other where the two agree.
  for (const [side, column, thickness] of [
    ["reference", 1, 4],
    ["candidate", 2, 1.5],
  ]) {
    Object.assign(pen, { strokeStyle: colour(side), lineWidth: thickness, lineCap: "round", lineJoin: "round" });
    pen.beginPath();
    for (const point of points.filter((each) => Number.isFinite(each[column]))) {
      pen.lineTo(xOf(point[0]), yOf(point[column]));
      pen.lineTo(xOf(point[0]) + 0.01, yOf(point[column]));
    }
    pen.stroke();
  }
}

function showLosses() {
  if (overview.losses.points.length === 0) return;
  byId("losses").hidden = false;
  fill(
    byId("loss-legend"),
    h("span", dot("reference"), "the reference"),
    h("span", dot("candidate"), "your program"),
    overview.losses.atFault !== null && h("span", dot("fault"), "the step at fault"),
  );
  addEventListener("resize", drawLosses);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawLosses);
  drawLosses();
}
