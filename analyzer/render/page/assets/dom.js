// Elements, numbers and canvases. Every name reaches the page as a text node, and never as markup.
"use strict";

const byId = (id) => document.getElementById(id);

// Spells out control characters, and those that would reorder the text around them.
const CONTROLS = /[\u0000-\u001f\u007f-\u009f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/g;
function visible(text) {
  return text.replace(CONTROLS, (letter) => {
    const code = letter.charCodeAt(0);
    return code < 0x80
      ? `\\x${code.toString(16).padStart(2, "0")}`
      : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

// Children may be nested in arrays, and those that are false or null are left out.
function fill(parent, ...children) {
  const present = children.flat(Infinity).filter(Boolean);
  parent.replaceChildren(...present.map((child) => (typeof child === "string" ? visible(child) : child)));
  return parent;
}

// h("p.faint.wide", "text") makes <p class="faint wide">text</p>.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  return fill(element, children);
}

function dot(mark) {
  const element = h("span.dot");
  element.style.setProperty("--mark", `var(--${mark})`);
  return element;
}

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

const nonFinite = (value) => (Number.isNaN(value) ? "NaN" : value > 0 ? "Inf" : "-Inf");
const scientific = (value, digits = 2) =>
  !Number.isFinite(value) ? nonFinite(value) : value === 0 ? "0" : value.toExponential(digits - 1);

function general(value, digits = 3) {
  const size = Math.abs(value);
  if (!(size >= 1e-3 && size < 1e6)) return scientific(value, digits);
  return String(Number(value.toPrecision(digits)));
}

const whole = (count) => count.toLocaleString("en");
const shapeText = (shape) => `[${shape.join(",")}]`;

// Clears the canvas and returns its context, scaled to CSS pixels.
function surface(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return { pen, width, height };
}

function write(pen, text, x, y, align, tone = "faint") {
  pen.textAlign = align;
  pen.fillStyle = colour(tone);
  pen.fillText(visible(text), x, y);
}

// `describe` gives the lines to show for a pointer position, or nothing.
function addTip(target, describe) {
  const tip = byId("tip");
  target.addEventListener("pointermove", (event) => {
    const lines = describe(event.offsetX, event.offsetY);
    tip.hidden = !lines;
    if (!lines) return;
    tip.textContent = lines.filter(Boolean).map(visible).join("\n");
    tip.style.left = "0";
    tip.style.left = `${Math.max(4, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
  });
  target.addEventListener("pointerleave", () => (tip.hidden = true));
}
