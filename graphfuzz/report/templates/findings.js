const table = document.getElementById("findings");
const findings = [...table.tBodies];
const [search, backend, verdict] = ["search", "backend", "verdict"].map((id) => document.getElementById(id));

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const finding of findings) {
    const text = [finding.rows[0], ...finding.querySelectorAll("div > pre")].map((part) => part.textContent);
    finding.hidden =
      !words.every((word) => text.join(" ").toLowerCase().includes(word)) ||
      ![backend, verdict].every((menu) => ["", finding.dataset[menu.id]].includes(menu.value));
  }
  const shown = findings.filter((finding) => !finding.hidden).length;
  document.getElementById("shown").textContent = `${shown} of ${findings.length}`;
}

function sortBy(heading) {
  const ascending = heading.getAttribute("aria-sort") !== "ascending";
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  const key = (finding) => finding.rows[0].cells[heading.cellIndex].textContent;
  findings.sort((a, b) => key(a).localeCompare(key(b), "en", { numeric: true }) * (ascending ? 1 : -1));
  table.append(...findings);
}

function toggle(finding) {
  const details = finding.rows[1];
  details.hidden = !details.hidden;
  finding.querySelector("button").setAttribute("aria-expanded", !details.hidden);
}

for (const control of [search, backend, verdict]) control.addEventListener("input", filter);
for (const heading of table.tHead.rows[0].cells) heading.addEventListener("click", () => sortBy(heading));
for (const finding of findings) {
  finding.rows[0].addEventListener("click", () => toggle(finding));
  if (location.hash === `#${finding.id}`) toggle(finding);
}
filter();
