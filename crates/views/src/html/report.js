"use strict";
const PAGE_ROWS = 500;
const [SET, NOTES] = [1, 10];
const whole = (number) => number.toLocaleString("en");
const figure = (number) =>
  number === 0 ? "0" : Math.abs(number) < 1e-3 ? number.toExponential(2) : number.toPrecision(3);
const [data, table, filter, more] = ["rows", "tensors", "filter", "more"].map((id) =>
  document.getElementById(id),
);
const rows = JSON.parse(data.textContent);
const hasSets = rows.some((row) => row[SET] !== rows[0][SET]);
// A column of numbers has a way to show them. A rare one is left out while it has only zeros.
const columns = [
  { at: 0, name: "Tensor" },
  { at: 2, name: "Change" },
  { at: 5, name: "Relative L2", show: figure },
  { at: 3, name: "Elements", show: whole },
  { at: 4, name: "Share", show: (share) => `${(100 * share).toFixed(2)} %` },
  { at: 6, name: "Max abs", show: figure },
  { at: 7, name: "Cosine", show: (cosine) => cosine.toFixed(6) },
  { at: 8, name: "New NaN", show: whole, isRare: true },
  { at: 9, name: "New Inf", show: whole, isRare: true },
].filter(({ at, isRare }) => !isRare || rows.some((row) => row[at]));
const collator = new Intl.Collator("en", { numeric: true });
const add = (parent, tag) => parent.appendChild(document.createElement(tag));
let shown = PAGE_ROWS;

function drawRow(row) {
  const line = table.tBodies[0].insertRow();
  for (const { at, name, show } of columns) {
    const cell = line.insertCell();
    cell.textContent = row[at] === null ? "–" : show ? show(row[at]) : row[at];
    cell.className = show ? "number" : at === 0 ? "name" : "";
    if (show) cell.dataset.label = name;
  }
  const notes = [hasSets && `in ${row[SET]}`, row[NOTES]].filter(Boolean).join("; ");
  if (notes) add(line.cells[0], "small").textContent = notes;
}

function draw() {
  const wanted = filter.value.trim().toLowerCase();
  const fits = (cell) => typeof cell === "string" && cell.toLowerCase().includes(wanted);
  const matching = rows.filter((row) => row.some(fits));
  table.tBodies[0].replaceChildren();
  matching.slice(0, shown).forEach(drawRow);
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

for (const { at, name, show } of columns) {
  const heading = add(table.tHead.rows[0], "th");
  heading.classList.toggle("number", Boolean(show));
  add(heading, "button").textContent = name;
  heading.addEventListener("click", () => sortBy(heading, at, Boolean(show)));
}
filter.addEventListener("input", () => {
  shown = PAGE_ROWS;
  draw();
});
more.addEventListener("click", () => {
  shown *= 2;
  draw();
});
draw();
