"use strict";
// The page is whole without this script, which adds the filter and opens what a link points at.
const filter = document.getElementById("filter");
const [search, onlyFailures] = filter.querySelectorAll("input");
const items = Array.from(document.querySelectorAll("[data-status]"), (element) => ({
  element,
  text: (element.dataset.name ?? element.firstElementChild.textContent).toLowerCase(),
}));
filter.hidden = items.length < 8;
filter.addEventListener("input", () => {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const { element, text } of items) {
    const passes = onlyFailures.checked && element.dataset.status !== "fail";
    element.hidden = passes || !words.every((word) => text.includes(word));
  }
});

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target) target.open = true;
}
document.addEventListener("click", (event) => reveal(event.target.hash || "#top"));
reveal(location.hash || "#top");
