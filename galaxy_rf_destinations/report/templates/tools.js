// Sorts and filters the table of tools, and draws the chosen tool. Text only ever goes in through textContent.
"use strict";
const PAGE = 15;
const byId = (id) => document.getElementById(id);
const details = JSON.parse(byId("details").textContent);
const body = byId("tools").tBodies[0];
const tools = [...body.rows].map((row, place) => {
  const button = row.querySelector("button");
  return { row, button, details: details[place], words: `${button.title} ${row.lastChild.textContent}`.toLowerCase() };
});
let shown = PAGE;

function showRows() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const found = tools.filter((tool) => words.every((word) => tool.words.includes(word)));
  body.replaceChildren(...found.slice(0, shown).map((tool) => tool.row));
  byId("count").textContent = `${Math.min(shown, found.length)} of ${found.length.toLocaleString("en")}`;
  byId("more").hidden = found.length <= shown;
}

function sortBy(heading) {
  const isText = heading.classList.contains("text");
  const ascending = heading.ariaSort ? heading.ariaSort === "descending" : isText;
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = ascending ? "ascending" : "descending";
  const key = ({ row }) => (isText ? row.cells[heading.cellIndex].textContent : row.cells[heading.cellIndex].dataset.value);
  const order = isText ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
  // Empty cells come last either way.
  tools.sort((a, b) => !key(a) - !key(b) || (ascending ? 1 : -1) * order(key(a), key(b)));
  showRows();
}

function add(parent, tag, attributes = {}, text = "") {
  const space = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  const element = parent.appendChild(document.createElementNS(space, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

const sizes = (unit) => ["B", "KB", "MB", "GB", "TB"].flatMap((name, power) => [1, 4, 16, 64, 256].map((n) => [(n * 1024 ** power) / unit, `${n} ${name}`]));
const TICKS = {
  walltime: [[1, "1 s"], [10, "10 s"], [60, "1 min"], [300, "5 min"], [1200, "20 min"], [3600, "1 h"], [14400, "4 h"], [86400, "1 d"], [604800, "7 d"]],
  memory: sizes(1024 ** 2),
  cores: [0.25, 0.5, 1, 2, 4, 8, 16, 32, 64].map((n) => [n, String(n)]),
  input: sizes(1),
};

// Values are 100 x log10. Returns their place on the page, and about five ticks.
function scale(values, kind, from, to) {
  const low = Math.min(...values) - 32, high = Math.max(...values) + 32;
  const place = (value) => from + ((to - from) * (Math.min(Math.max(value, low), high) - low)) / (high - low);
  const ticks = TICKS[kind].map(([value, name]) => [100 * Math.log10(value), name]).filter(([value]) => value >= low && value <= high);
  return { place, low, high, ticks: ticks.filter((_, n) => n % Math.ceil(ticks.length / 6) === 0) };
}

function plot(parent, caption, xName, xValues, xKind, yValues, yKind) {
  const figure = add(parent, "figure");
  add(figure, "figcaption", {}, caption);
  const svg = add(figure, "svg", { viewBox: "0 0 360 240", role: "img", "aria-label": caption });
  const x = scale(xValues, xKind, 48, 345), y = scale(yValues, yKind, 205, 8);
  for (const [value, name] of x.ticks) {
    add(svg, "line", { class: "grid", x1: x.place(value), x2: x.place(value), y1: 8, y2: 205 });
    add(svg, "text", { x: x.place(value), y: 219, "text-anchor": "middle" }, name);
  }
  for (const [value, name] of y.ticks) {
    add(svg, "line", { class: "grid", y1: y.place(value), y2: y.place(value), x1: 48, x2: 345 });
    add(svg, "text", { x: 44, y: y.place(value) + 4, "text-anchor": "end" }, name);
  }
  add(svg, "text", { x: 196, y: 235, "text-anchor": "middle" }, xName);
  const line = (name, x1, y1, x2, y2) => add(svg, "line", { class: name, x1: x.place(x1), y1: y.place(y1), x2: x.place(x2), y2: y.place(y2) });
  const dot = (across, up, over) => add(svg, "circle", { class: over ? "over" : "", cx: x.place(across), cy: y.place(up), r: 2.5 });
  return { x, line, dot };
}

function choose(tool) {
  for (const other of tools) other.row.classList.toggle("chosen", other === tool);
  const section = byId("tool");
  section.replaceChildren();
  add(section, "h3", {}, tool.button.textContent);
  add(section, "small", {}, `${tool.button.title}. A sample of its jobs; orange ones used more than their range.`);
  if (!Object.keys(tool.details).length) add(section, "p", {}, "It has no model, so its jobs get the fallback.");
  for (const [resource, { jobs, features }] of Object.entries(tool.details)) {
    const charts = add(section, "div", { class: "charts" });
    const both = jobs.flatMap(([, used, likely]) => [used, likely]);
    const fit = plot(charts, `Predicted ${resource}, with its 95% range`, "Really used", both, resource, both, resource);
    fit.line("exact", fit.x.low, fit.x.low, fit.x.high, fit.x.high);
    for (const [, used, , low, high] of jobs) fit.line("range", used, low, used, high);
    for (const [, used, likely, , high] of jobs) fit.dot(used, likely, used > high);

    const sized = jobs.filter(([input]) => input > 0);
    if (sized.length) {
      const column = (n) => sized.map((job) => job[n]);
      const growth = plot(charts, `Use of ${resource} by input size`, "Input", column(0), "input", column(1), resource);
      for (const [input, used, , , high] of sized) growth.dot(input, used, used > high);
    }

    const list = add(charts, "figure");
    add(list, "figcaption", {}, features.length ? `What matters for ${resource}` : `No feature explains its ${resource}`);
    for (const [name, share] of features) {
      add(add(list, "div", { class: "feature" }, `${name}: ${Math.round(100 * share)}%`), "div", { style: `width: ${100 * share}%` });
    }
  }
}

byId("search").addEventListener("input", showRows);
byId("more").addEventListener("click", () => { shown *= 4; showRows(); });
for (const heading of byId("tools").tHead.rows[0].cells) heading.addEventListener("click", () => sortBy(heading));
for (const tool of tools) tool.button.addEventListener("click", () => { choose(tool); byId("tool").scrollIntoView({ block: "nearest" }); });
showRows();
choose(tools[0]);
