// Heat maps of one plane, and the pictures of an image input.
"use strict";

const TOP_LEVEL = 250;
// Past the levels, in the order of plots.cpp's Cell.
const SPECIAL_CELLS = {
  252: { text: "", colour: [0, 0, 0, 0] },
  253: { text: "NaN", colour: [255, 0, 255, 255] },
  254: { text: "Inf", colour: [255, 0, 255, 255] },
  255: { text: "-Inf", colour: [255, 0, 255, 255] },
};
const VALUE_RAMP = [
  [16, 20, 58],
  [36, 84, 140],
  [42, 150, 148],
  [140, 205, 110],
  [252, 244, 170],
];
const DIFFERENCE_RAMP = [
  [24, 68, 160],
  [120, 165, 222],
  [247, 247, 247],
  [235, 140, 115],
  [178, 20, 40],
];

function rampColour(ramp, share) {
  const place = share * (ramp.length - 1);
  const stop = Math.min(Math.floor(place), ramp.length - 2);
  return [...ramp[stop].map((from, i) => from + (ramp[stop + 1][i] - from) * (place - stop)), 255];
}

function bitmap(selector, width, height, colourAt) {
  const canvas = Object.assign(h(selector), { width, height });
  const image = new ImageData(width, height);
  for (let pixel = 0; pixel < width * height; ++pixel) image.data.set(colourAt(pixel), 4 * pixel);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

// The index of a cell's first element.
function cellIndex(maps, row, column) {
  const index = [...maps.origin];
  if (maps.rowDim !== null) index[maps.rowDim] = row * maps.rowGroup;
  index[maps.columnDim] = (maps.rowDim === null ? row * maps.columns + column : column) * maps.columnGroup;
  return index;
}

function heatMaps(maps) {
  const layers = [
    { title: "Reference", cells: bytesOf(maps.reference), range: maps.range, ramp: VALUE_RAMP },
    { title: "Candidate", cells: bytesOf(maps.candidate), range: maps.range, ramp: VALUE_RAMP },
    {
      title: "Difference",
      cells: bytesOf(maps.difference),
      range: [-maps.largestDifference, maps.largestDifference],
      ramp: DIFFERENCE_RAMP,
    },
  ];
  const valueText = ({ cells, range: [low, high] }, cell) =>
    SPECIAL_CELLS[cells[cell]]?.text ?? `about ${general(low + (high - low) * (cells[cell] / TOP_LEVEL), 2)}`;
  const figure = ({ title, cells, range, ramp }) => {
    const colourAt = (cell) =>
      SPECIAL_CELLS[cells[cell]]?.colour ?? rampColour(ramp, cells[cell] / TOP_LEVEL);
    const canvas = bitmap("canvas.map", maps.columns, maps.rows, colourAt);
    addTip(canvas, (x, y) => {
      const row = Math.max(0, Math.min(maps.rows - 1, Math.floor((y / canvas.clientHeight) * maps.rows)));
      const column = Math.max(
        0,
        Math.min(maps.columns - 1, Math.floor((x / canvas.clientWidth) * maps.columns)),
      );
      const cell = row * maps.columns + column;
      const values = layers.map((layer) => `${layer.title.toLowerCase()} ${valueText(layer, cell)}`);
      return valueText(layers[0], cell) && [shapeText(cellIndex(maps, row, column)), ...values];
    });
    const bar = h("div.ramp");
    bar.style.background = `linear-gradient(to right, ${ramp.map((stop) => `rgb(${stop})`)})`;
    const hasSpecials = cells.some((cell) => SPECIAL_CELLS[cell]?.text);
    const caption = h("figcaption", h("b", title), hasSpecials && "magenta is NaN or Inf");
    return h(
      "figure",
      caption,
      canvas,
      bar,
      h(
        "div.ends",
        range.map((end) => h("span", general(end))),
      ),
    );
  };
  return h("div.figures.maps", layers.map(figure));
}

function pictures(sides) {
  const figure = (picture, side) => {
    const title = h("b", ["Reference", "Candidate"][side]);
    if (!picture) return h("figure", h("figcaption", title, "does not have the shape of an image"));
    const pixels = bytesOf(picture.pixels);
    const colourAt = (pixel) => [...pixels.subarray(3 * pixel, 3 * pixel + 3), 255];
    const [low, high] = picture.range.map((end) => general(end));
    return h(
      "figure",
      h("figcaption", title, `${shapeText(picture.shape)}, ${low} to ${high}`),
      bitmap("canvas.picture", picture.width, picture.height, colourAt),
    );
  };
  return h("div.figures.pictures", sides.map(figure));
}
