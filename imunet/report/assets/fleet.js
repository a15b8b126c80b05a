// A click on a heading sorts by its column. Cells with no figure stay at the bottom. The order outlasts a visit to a trip.

const names = new Intl.Collator(undefined, { numeric: true });
const isText = (cell) => cell.cellIndex === 0 || "text" in cell.dataset;

function compare(a, b, sign) {
  if (isText(a) && isText(b)) return sign * names.compare(a.textContent, b.textContent);
  const [x, y] = [a, b].map((cell) => isText(cell) || cell.dataset.value);
  return x && y ? sign * (x - y) : !x - !y;
}

function sort(table, column, sign) {
  const headings = [...table.tHead.rows[0].cells];
  if (!headings[column]) return;
  for (const heading of headings) heading.removeAttribute("aria-sort");
  headings[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const body = table.tBodies[0];
  for (const row of [...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column], sign))) body.append(row);
}

// The orders are kept in the address, as in #fleet=2,-1, which a trip's page is given for its link back.
const orders = new URLSearchParams(location.hash.slice(1));
for (const table of document.querySelectorAll("table")) {
  if (orders.has(table.id)) sort(table, ...orders.get(table.id).split(",").map(Number));
  [...table.tHead.rows[0].cells].forEach((heading, column) => {
    heading.onclick = () => {
      const order = heading.getAttribute("aria-sort") ?? (column < 2 ? "descending" : "ascending");
      const sign = order === "ascending" ? -1 : 1;
      sort(table, column, sign);
      orders.set(table.id, `${column},${sign}`);
      history.replaceState(null, "", `#${orders}`);
    };
  });
  table.tBodies[0].onclick = ({ target }) => {
    if (target.href) target.hash = new URLSearchParams({ from: location.pathname.split("/").pop(), orders });
  };
}
