// Building the page. Strings only ever become text nodes or attribute values, never markup.

import { sentence } from "./format.js";
import { hrefWith } from "./place.js";

const PAGE_ROWS = 50;

export const byId = (id) => document.getElementById(id);

export const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false) element.setAttribute(name, value);
  }
  return fill(element, ...children);
}

/** Replace the children. Arrays are flattened, and anything falsy is left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** Someone else's text, whose writing direction must not spill into ours. */
export const text = (value) => html("bdi", {}, value);

export const blank = (...words) => html("p", { class: "blank" }, words);
export const pill = (hue, words) => html("span", { class: "pill", "data-hue": hue }, words);

export const linkButton = (words, onclick) =>
  html("button", { type: "button", class: "link", onclick }, words);

export const keyButton = () => linkButton("Enter it", () => byId("key-button").click());

export const failed = (failure) =>
  failure.denied
    ? blank("This needs the write key. ", keyButton())
    : html("p", { class: "blank bad" }, sentence(failure.message));

/** An item's title and id, as a link to its similar items. */
export function itemLink({ item, title }, { withId = true } = {}) {
  const id = title && withId && [" ", html("bdi", { class: "id" }, item)];
  return html(
    "a",
    { class: "name", href: hrefWith({ item }), "data-item": item },
    text(title ?? item),
    id,
  );
}

/** Terms and values, each with a coloured dot if it has a hue. */
export const facts = (entries) =>
  entries.map(([term, value, hue]) =>
    html(
      "div",
      {},
      html("dt", hue ? { class: "dot", "data-hue": hue } : {}, term),
      html("dd", {}, value),
    ),
  );

/** `columns` maps each heading to the function that gives its cell. */
export function table(columns, rows) {
  const entries = Object.entries(columns);
  const cells = (row) =>
    entries.map(([label, cell]) => html("td", { "data-label": label }, html("div", {}, cell(row))));
  return html(
    "table",
    {},
    html(
      "thead",
      {},
      html(
        "tr",
        {},
        entries.map(([label]) => html("th", {}, label)),
      ),
    ),
    html(
      "tbody",
      {},
      rows.map((row) => html("tr", {}, cells(row))),
    ),
  );
}

/** Show the first `count` of `rows` as `draw` gives them, with a button for more. */
export function showSome(element, rows, count, draw) {
  const left = rows.length - count;
  const more = linkButton(`Show more (${left.toLocaleString("en")} left)`, () => {
    showSome(element, rows, count + PAGE_ROWS, draw);
    element.querySelector(".more button")?.focus({ preventScroll: true });
  });
  fill(element, draw(rows.slice(0, count)), left > 0 && html("p", { class: "more" }, more));
}

/** Whether redrawing `element` now would take a link or a selection from under the user. */
export function inUse(element) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && element.contains(selection.anchorNode);
  return selected || element.querySelector("a:hover, :focus-visible") !== null;
}
