"use strict";
const PAGE_ROWS = 500;
const whole = (number) => number.toLocaleString("en");
const figure = (number) =>
  number === 0 ? "0" : Math.abs(number) < 1e-3 ? number.toExponential(2) : number.toPrecision(3);
// A column of numbers has a way to show them.
const columns = [
  ["tensor"],
  ["weight set"],
  ["change"],
  ["changed elements", whole],
  ["share", (share) => `${(100 * share).toFixed(2)} %`],
  ["relative L2", figure],
  ["max abs", figure],
  ["cosine", (cosine) => cosine.toFixed(6)],
  ["new NaN", whole],
  ["new Inf", whole],
  ["notes"],
];
const [data, table, filter, more] = ["rows", "tensors", "filter", "more"].map((id) =>
  document.getElementById(id),
);
const rows = JSON.parse(data.textContent);
const collator = new Intl.Collator("en", { numeric: true });
let shown = PAGE_ROWS;

function draw() {
  const wanted = filter.value.trim().toLowerCase();
  const fits = (cell) => typeof cell === "string" && cell.toLowerCase().includes(wanted);
  const matching = rows.filter((row) => row.some(fits));
  table.tBodies[0].replaceChildren();
  for (const row of matching.slice(0, shown)) {
    const line = table.tBodies[0].insertRow();
    columns.forEach(([, show], at) => {
      const cell = line.insertCell();
      cell.textContent = row[at] === null ? "–" : show ? show(row[at]) : row[at];
      cell.classList.toggle("number", Boolean(show));
    });
  }
  more.hidden = matching.length <= shown;
  more.textContent = `Show more (${whole(matching.length - shown)} left)`;
}

// Numbers start with the largest. Rows without a figure come last either way.
function sortBy(heading, at, isNumber) {
  const before = heading.ariaSort;
  const sign = (before ? before === "ascending" : isNumber) ? -1 : 1;
  for (const other of heading.parentNode.children) other.ariaSort = null;
  heading.ariaSort = sign < 0 ? "descending" : "ascending";
  const compare = isNumber ? (a, b) => a - b : collator.compare;
  rows.sort((a, b) => (a[at] === null) - (b[at] === null) || sign * compare(a[at], b[at]));
  draw();
}

columns.forEach(([name, show], at) => {
  const heading = table.tHead.rows[0].appendChild(document.createElement("th"));
  heading.classList.toggle("number", Boolean(show));
  heading.appendChild(document.createElement("button")).textContent = name;
  heading.addEventListener("click", () => sortBy(heading, at, Boolean(show)));
});
filter.addEventListener("input", () => {
  shown = PAGE_ROWS;
  draw();
});
more.addEventListener("click", () => {
  shown *= 2;
  draw();
});
draw();
