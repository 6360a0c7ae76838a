"use strict";
const PAGE_SIZE = 50;
const [list, search, show, order, range, previous, next] =
  ["all", "search", "show", "order", "range", "previous", "next"].map((id) => document.getElementById(id));
const reviews = Array.from(list.children, (node) => ({
  node,
  text: node.lastElementChild.textContent.toLowerCase(),
  label: node.dataset.class,
  confidence: Number(node.dataset.confidence),
  mixed: Number(node.dataset.mixed),
}));
const ORDERS = {
  input: () => 0,
  confidence: (a, b) => a.confidence - b.confidence,
  mixed: (a, b) => b.mixed - a.mixed,
};
let matches = reviews;
let firstIndex = 0;

function renderPage() {
  const page = matches.slice(firstIndex, firstIndex + PAGE_SIZE);
  const [from, to, total] = [firstIndex + 1, firstIndex + page.length, matches.length].map((n) => n.toLocaleString("en"));
  list.replaceChildren(...page.map((review) => review.node));
  range.value = page.length ? `${from}–${to} of ${total}` : "No review matches.";
  previous.disabled = firstIndex === 0;
  next.disabled = firstIndex + PAGE_SIZE >= matches.length;
}

function applyFilters() {
  const [query, kind] = [search.value.trim().toLowerCase(), show.value];
  const matchesFilter = (review) => kind === "all" || (kind === "mixed" ? review.mixed > 0 : review.label === kind);
  matches = reviews.filter((review) => matchesFilter(review) && review.text.includes(query)).sort(ORDERS[order.value]);
  firstIndex = 0;
  renderPage();
}

function changePage(step) {
  firstIndex += step * PAGE_SIZE;
  renderPage();
  list.parentElement.scrollIntoView();
}

for (const control of [search, show, order]) control.addEventListener("input", applyFilters);
previous.addEventListener("click", () => changePage(-1));
next.addEventListener("click", () => changePage(1));
applyFilters();
list.classList.add("paged");
