// A layer's histograms, and its error along each dimension.
"use strict";

const PLOT_MARGIN = { left: 50, right: 4, top: 7, bottom: 18 };
const FEWEST_ERROR_BINS = 12;

// Each series has `values`, a `tone`, and perhaps `isOutline` or `isThin`. The canvas's redraw() draws it at its present size.
function barPlot({ series, isLog, top, ends, describe }) {
  const canvas = h("canvas.plot");
  const count = series[0].values.length;
  const scaled = isLog ? Math.log1p : (value) => value;
  const stepOf = (width) => (width - PLOT_MARGIN.left - PLOT_MARGIN.right) / count;
  canvas.redraw = () => {
    const { pen, width, height } = surface(canvas);
    const [left, base, step] = [PLOT_MARGIN.left, height - PLOT_MARGIN.bottom, stepOf(width)];
    const yOf = (value) =>
      base - Math.min(1, scaled(value) / scaled(top.value) || 0) * (base - PLOT_MARGIN.top);
    pen.fillStyle = colour("line");
    for (const y of [PLOT_MARGIN.top, base]) pen.fillRect(left, y, count * step, 1);
    for (const { values, tone, isOutline, isThin } of series) {
      pen.fillStyle = pen.strokeStyle = colour(tone);
      pen.globalAlpha = tone === "reference" ? 0.45 : 1;
      pen.lineWidth = 1.5;
      const gap = step < 4 ? 0 : Math.max(1, step * (isThin ? 0.6 : 0.2));
      pen.beginPath();
      values.forEach((value, i) => {
        const [x, y] = [left + i * step, yOf(value)];
        if (isOutline) for (const edge of [x, x + step]) pen.lineTo(edge, y);
        else if (value > 0) pen.rect(x + gap / 2, Math.min(y, base - 1), step - gap, Math.max(base - y, 1));
      });
      if (isOutline) pen.stroke();
      else pen.fill();
    }
    pen.globalAlpha = 1;
    write(pen, top.text, left - 5, PLOT_MARGIN.top, "right");
    write(pen, "0", left - 5, base, "right");
    write(pen, ends[0], left, height - 7, "left");
    write(pen, ends[1], left + count * step, height - 7, "right");
  };
  addTip(canvas, (x) => {
    const bar = Math.floor((x - PLOT_MARGIN.left) / stepOf(canvas.clientWidth));
    return bar >= 0 && bar < count && describe(bar);
  });
  return canvas;
}

function topCount(counts) {
  const value = Math.max(...counts);
  return { value, text: value.toLocaleString("en", { notation: "compact" }) };
}

function valueHistogram({ range: [low, high], reference, candidate }) {
  const edge = (bin) => general(low + (high - low) * (bin / reference.length));
  const plot = barPlot({
    series: [
      { values: reference, tone: "reference" },
      { values: candidate, tone: "candidate", isOutline: true },
    ],
    isLog: true,
    top: topCount([...reference, ...candidate]),
    ends: [general(low), general(high)],
    describe: (bin) => [
      `${edge(bin)} to ${edge(bin + 1)}`,
      `reference ${whole(reference[bin])}`,
      `candidate ${whole(candidate[bin])}`,
    ],
  });
  return h(
    "figure",
    h("figcaption", h("b", "Values"), dot("reference"), "reference", dot("candidate"), "candidate"),
    plot,
  );
}

function errorHistogram({ firstExponent, counts: filled, equal }) {
  if (filled.length === 0) return null;
  const padding = Math.max(0, FEWEST_ERROR_BINS - filled.length);
  const counts = [...Array(padding).fill(0), ...filled];
  const edge = (bin) => scientific(2 ** (firstExponent - padding + bin));
  const plot = barPlot({
    series: [{ values: counts, tone: "inherited" }],
    isLog: true,
    top: topCount(counts),
    ends: [edge(0), edge(counts.length)],
    describe: (bin) => [`${edge(bin)} to ${edge(bin + 1)}`, `${whole(counts[bin])} elements`],
  });
  return h(
    "figure",
    h("figcaption", h("b", "Absolute difference"), `on a log scale; ${whole(equal)} elements are equal`),
    plot,
  );
}

function errorProfile({ dim, size, group, worst, maxAbs, rms, nonFinite }, names) {
  const name = names[dim] || "index";
  const largest = Math.max(...maxAbs);
  const plot = barPlot({
    series: [
      { values: maxAbs, tone: "inherited" },
      { values: rms, tone: "faint", isThin: true },
      { values: nonFinite.map((count) => (count > 0 ? Infinity : 0)), tone: "non-finite" },
    ],
    top: { value: largest, text: scientific(largest) },
    ends: ["0", String(size - 1)],
    describe: (bar) => [
      `${name} ${bar * group}${group > 1 ? ` to ${Math.min(size, (bar + 1) * group) - 1}` : ""}`,
      `max abs ${scientific(maxAbs[bar])}, RMS ${scientific(rms[bar])}`,
      nonFinite[bar] > 0 && `${whole(nonFinite[bar])} NaN or Inf on one side`,
    ],
  });
  const title = names[dim] ? `By ${name}` : `Along dimension ${dim}`;
  return h(
    "figure.profile",
    h("figcaption", h("b", title), `${names[dim] ? `dimension ${dim}, ` : ""}worst at ${worst}`),
    plot,
  );
}
