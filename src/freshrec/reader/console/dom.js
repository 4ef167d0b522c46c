// Building the page. Strings only ever become text nodes or attribute values, never markup.

import { sentence } from "./format.js";
import { href } from "./place.js";

const PAGE_ROWS = 50;
const SHOWN_TAGS = 6;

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

/** As `fill`, but nodes are changed in place, so a selection and the focus stay. No listeners. */
export function update(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.dataset.item;
  matchChildren(element, html("div", {}, children));
  if (!focused || document.activeElement.dataset.item === focused) return;
  const moved = [...element.querySelectorAll("a")].find((link) => link.dataset.item === focused);
  moved?.focus({ preventScroll: true });
}

function matchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  for (const extra of [...old.childNodes].slice(wanted.length)) extra.remove();
  wanted.forEach((node, index) => {
    const held = old.childNodes[index];
    if (!held) old.append(node);
    else if (held.nodeName !== node.nodeName) held.replaceWith(node);
    else if (held.isEqualNode(node)) return;
    else if (held instanceof Text) held.data = node.data;
    else match(held, node);
  });
}

function match(old, fresh) {
  for (const name of old.getAttributeNames())
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style")
      old.style.cssText = value; // the content policy forbids the attribute
    else old.setAttribute(name, value);
  }
  matchChildren(old, fresh);
}

export function onSubmit(id, handle) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
}

export const option = (value, words = value) => html("option", { value }, words);

/** Select the option with this value, or else the first. */
export function choose(id, value = "") {
  byId(id).value = value;
  if (byId(id).selectedIndex < 0) byId(id).selectedIndex = 0;
}

/** Someone else's text, whose writing direction must not spill into ours. */
export const text = (value) => html("bdi", {}, value);
export const strong = (value) => html("strong", {}, text(value));

export const blank = (...words) => html("p", { class: "blank" }, words);
export const pill = (hue, words) => html("span", { class: "pill", "data-hue": hue }, words);

export const linkButton = (words, onclick) =>
  html("button", { type: "button", class: "link", onclick }, words);

export const keyButton = () => linkButton("Enter it", () => byId("key-button").click());

export const failed = (failure) =>
  failure.denied
    ? blank("This needs the write key. ", keyButton())
    : html("p", { class: "blank bad" }, sentence(failure.message));

export const itemName = ({ item, title }, { withId = true } = {}) => [
  text(title ?? item),
  title && withId && [" ", html("bdi", { class: "id" }, item)],
];

/** A link to the item's similar items. Copied, it holds nothing else of this page. */
export const itemLink = (entry, options) =>
  html(
    "a",
    { class: "name", href: href({ item: entry.item }), "data-item": entry.item },
    itemName(entry, options),
  );

export function tagsOf({ tags = [] } = {}) {
  const rest = tags.slice(SHOWN_TAGS);
  return (
    tags.length > 0 &&
    html(
      "span",
      { class: "tags" },
      tags.slice(0, SHOWN_TAGS).map((tag) => [text(tag), " "]),
      rest.length > 0 && html("span", { title: rest.join(", ") }, `+${rest.length}`),
    )
  );
}

/** The item's attributes, or those whose names are `wanted`. */
export function attributesOf({ attrs = {} } = {}, wanted = () => true) {
  const shown = Object.entries(attrs).filter(([name]) => wanted(name));
  const pair = ([name, value]) => [text(`${name}: ${[value].flat().join(", ")}`), " "];
  return shown.length > 0 && html("span", { class: "tags attributes" }, shown.map(pair));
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
