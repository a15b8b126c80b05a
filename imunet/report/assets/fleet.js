// A click on a heading sorts by its column. Cells with no figure stay at the bottom.

const table = document.getElementById("fleet");
const headings = [...table.tHead.rows[0].cells];
const names = new Intl.Collator(undefined, { numeric: true });

function compare(a, b, sign) {
  if (a.cellIndex === 0) return sign * names.compare(a.textContent, b.textContent);
  const [x, y] = [a.dataset.value, b.dataset.value];
  return x && y ? sign * (x - y) : !x - !y;
}

headings.forEach((heading, column) => {
  heading.onclick = () => {
    const order = heading.getAttribute("aria-sort") ?? (column < 2 ? "descending" : "ascending");
    const sign = order === "ascending" ? -1 : 1;
    for (const other of headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const body = table.tBodies[0];
    for (const row of [...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column], sign))) body.append(row);
  };
});
