"use strict";
const PAGE_SIZE = 25;
const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const filters = Object.fromEntries(["feature", "group", "period", "search"].map((id) => [id, getElement(id)]));
const groupNames = new Map(data.groups);
const periodNames = new Map(data.periods);
const OVERALL_FEATURES = { negative: 0, positive: 1 };
const reviews = data.reviews.map(([rowNumber, text, polarity, group, period, rating, fields]) => {
  const opinions = fields.map(([polarity, feature, start, end, termStart, termEnd]) =>
    ({ polarity, feature, start, end, termStart, termEnd }));
  const features = [OVERALL_FEATURES[polarity], ...opinions.map((opinion) => opinion.feature)];
  return { rowNumber, text, polarity, group, period, rating, opinions, features };
});
let matches = reviews;
let firstIndex = 0;
let totalCount = null; // Matching reviews in the whole input, if a link gave that number.

// Users' text enters the page only as text nodes.
function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

function getFilterId(name) {
  return filters[name].value === "" ? null : Number(filters[name].value);
}

// Splits [start, end) at every offset in `boundaries` inside it.
function splitRange(start, end, boundaries) {
  const inner = boundaries.filter((boundary) => boundary !== null && boundary > start && boundary < end);
  const offsets = [...new Set([start, ...inner, end])].sort((a, b) => a - b);
  return offsets.slice(1).map((offset, index) => [offsets[index], offset]);
}

function renderText({ text, opinions }) {
  const characters = Array.from(text); // Offsets count code points.
  const feature = getFilterId("feature");
  return splitRange(0, characters.length, opinions.flatMap((o) => [o.start, o.end])).map(([start, end]) => {
    const covering = opinions.filter((o) => o.start <= start && end <= o.end);
    if (!covering.length) return characters.slice(start, end).join("");
    const selected = covering.filter((o) => feature !== null && o.feature === feature);
    const highlighted = selected.length ? selected : covering;
    const polarity = highlighted.every((o) => o.polarity === highlighted[0].polarity) ? highlighted[0].polarity : "mixed";
    const children = splitRange(start, end, highlighted.flatMap((o) => [o.termStart, o.termEnd])).map(([from, to]) => {
      const substring = characters.slice(from, to).join("");
      const opinion = highlighted.find((o) => o.termStart !== null && o.termStart <= from && to <= o.termEnd);
      return opinion ? createElement("b", polarity === "mixed" ? `clause ${opinion.polarity}` : "", substring) : substring;
    });
    const className = polarity === "mixed" ? "" : `clause ${polarity}${selected.length ? " selected" : ""}`;
    const span = createElement("span", className, ...children);
    span.title = [...new Set(covering.filter((o) => o.feature !== null).map((o) => data.features[o.feature]))].join("\n");
    return span;
  });
}

function renderReview(review) {
  const details = [
    `#${review.rowNumber}`,
    data.messages[review.polarity],
    review.rating === null ? null : `★ ${review.rating}`,
    groupNames.get(review.group),
    periodNames.get(review.period),
  ];
  return createElement("li", "",
    createElement("small", "", details.filter(Boolean).join(" · ")),
    createElement("p", "", ...renderText(review)));
}

function renderPage() {
  const page = matches.slice(firstIndex, firstIndex + PAGE_SIZE);
  const values = { first: firstIndex + 1, last: firstIndex + page.length, count: matches.length, total: totalCount };
  const isComplete = !data.isSampled || totalCount === matches.length;
  const key = !page.length ? "no_match" : isComplete ? "range" : totalCount === null ? "sampled_range" : "sampled_range_of";
  getElement("list").replaceChildren(...page.map(renderReview));
  getElement("range").value = data.messages[key].replace(/{(\w+)}/g, (_, name) => values[name].toLocaleString("en"));
  getElement("previous").disabled = firstIndex === 0;
  getElement("next").disabled = firstIndex + PAGE_SIZE >= matches.length;
}

function applyFilters(count = null) {
  const [feature, group, period] = ["feature", "group", "period"].map(getFilterId);
  const query = filters.search.value.trim().toLowerCase();
  matches = reviews.filter((review) =>
    (feature === null || review.features.includes(feature)) &&
    (group === null || review.group === group) &&
    (period === null || review.period === period) &&
    review.text.toLowerCase().includes(query));
  [firstIndex, totalCount] = [0, count];
  renderPage();
}

function setFilters(values) {
  for (const [name, control] of Object.entries(filters)) control.value = values[name] ?? "";
  applyFilters(values.count === undefined ? null : Number(values.count));
}

function changePage(step) {
  firstIndex += step * PAGE_SIZE;
  renderPage();
  getElement("reviews").scrollIntoView();
}

data.features.forEach((name, id) => filters.feature.add(new Option(name, id)));
groupNames.forEach((name, id) => filters.group.add(new Option(name, id)));
periodNames.forEach((name, id) => filters.period.add(new Option(name, id)));
for (const control of Object.values(filters)) control.addEventListener("input", () => applyFilters());
document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-count]");
  if (link) setFilters(link.dataset);
});
getElement("reset").addEventListener("click", () => setFilters({}));
getElement("previous").addEventListener("click", () => changePage(-1));
getElement("next").addEventListener("click", () => changePage(1));
applyFilters();
