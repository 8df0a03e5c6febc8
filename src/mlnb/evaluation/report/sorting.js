// Makes each heading of the table of all labels a button that sorts by its column.
const collator = new Intl.Collator(undefined, { numeric: true });

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const isText = heading.classList.contains("text");
  const entries = Array.from(body.rows, (row) => {
    const text = row.cells[heading.cellIndex].textContent;
    const key = isText ? text : parseFloat(text.replaceAll(",", ""));
    return { row, key, isBlank: key === "" || Number.isNaN(key) };
  });
  const compare = isText ? collator.compare : (a, b) => a - b;
  // Blank cells come last either way.
  entries.sort((a, b) => (a.isBlank || b.isBlank ? a.isBlank - b.isBlank : sign * compare(a.key, b.key)));
  body.replaceChildren();
  body.append(...entries.map((entry) => entry.row));
  heading.closest(".sortable").scrollTop = 0;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

for (const heading of document.querySelectorAll(".sortable th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  button.addEventListener("click", () => sortBy(heading));
  heading.append(button);
}
