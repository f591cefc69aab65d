// Click a heading to sort by it: best first, then the reverse. Empty cells and reference rows stay last.
for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.lastElementChild.cells];
  headings.forEach((heading, column) => {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    button.addEventListener("click", () => {
      const before = heading.getAttribute("aria-sort");
      const descending = before ? before === "ascending" : heading.textContent.endsWith("↑");
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
      const body = table.tBodies[0];
      body.append(...[...body.rows].sort((a, b) => order(a.cells[column], b.cells[column], descending ? -1 : 1)));
    });
  });
}

// A link to a row opens it.
function openLinkedRow() {
  document.getElementById(location.hash.slice(1))?.setAttribute("open", "");
}
addEventListener("hashchange", openLinkedRow);
openLinkedRow();

function order(a, b, sign) {
  const [x, y] = [a.dataset.value, b.dataset.value];
  if (x === undefined && y === undefined) {
    return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
  }
  if (x === undefined || y === undefined) return x === undefined ? 1 : -1;
  return sign * (Number(x) - Number(y));
}
