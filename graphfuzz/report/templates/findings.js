const findings = [...document.querySelectorAll("#findings > tbody")];
const search = document.getElementById("search");
const menus = [...document.querySelectorAll(".filters select")];

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const finding of findings) {
    const parts = [finding.rows[0], ...finding.querySelectorAll(".searched")];
    const text = parts.map((part) => part.textContent).join(" ").toLowerCase();
    finding.hidden =
      !words.every((word) => text.includes(word)) ||
      !menus.every((menu) => ["", finding.dataset[menu.id]].includes(menu.value));
  }
  const shown = findings.filter((finding) => !finding.hidden).length;
  document.getElementById("shown").textContent = `${shown} of ${findings.length}`;
}

// Each entry of a sortable table is a tbody. Ties keep the order that the page came in.
function sortBy(heading, entries) {
  const ascending = heading.getAttribute("aria-sort") !== "ascending";
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  const key = (entry) => {
    const cell = entry.rows[0].cells[heading.cellIndex];
    return cell.dataset.key ?? cell.textContent.trim();
  };
  const order = (a, b) => key(a).localeCompare(key(b), "en", { numeric: true }) * (ascending ? 1 : -1);
  heading.closest("table").append(...[...entries].sort(order));
}

function show(finding, isOpen) {
  finding.rows[1].hidden = !isOpen;
  finding.querySelector("button").setAttribute("aria-expanded", isOpen);
}

// navigator.clipboard is missing on a page that a CI server gives out over plain HTTP.
function copy(button) {
  getSelection().selectAllChildren(button.closest(".script").querySelector("pre"));
  const isCopied = document.execCommand("copy");
  if (isCopied) getSelection().removeAllRanges();
  button.textContent = isCopied ? "Copied" : "Selected";
  button.addEventListener("blur", () => (button.textContent = "Copy"), { once: true });
}

function followAddress() {
  for (const finding of findings) if (location.hash === `#${finding.id}`) show(finding, true);
}

for (const table of document.querySelectorAll(".sortable")) {
  const entries = [...table.tBodies];
  for (const heading of table.tHead.rows[0].cells) heading.addEventListener("click", () => sortBy(heading, entries));
}
for (const finding of findings) {
  finding.rows[0].addEventListener("click", (event) => {
    const isSelecting = !getSelection().isCollapsed && finding.rows[0].contains(getSelection().anchorNode);
    const isElsewhere = event.target.closest("a") || (isSelecting && !event.target.closest("button"));
    if (!isElsewhere) show(finding, finding.rows[1].hidden);
  });
}
for (const button of document.querySelectorAll(".copy")) button.addEventListener("click", () => copy(button));
if (search) {
  for (const control of [search, ...menus]) control.addEventListener("input", filter);
  filter();
}
addEventListener("hashchange", followAddress);
followAddress();
