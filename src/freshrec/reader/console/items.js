// Trending now, and the items similar to one.

import * as api from "./api.js";
import { blank, byId, failed, fill, html, inUse, itemLink, text } from "./dom.js";
import * as format from "./format.js";

const LENGTH = 10;
const CAPTIONS = {
  item_cf: "The same users go for these and ",
  tags: "No user links it to another item yet. These share tags with ",
  trending: "Trending items stand in, as nothing is known to go with ",
};

let latest;

export async function showTrending() {
  const panel = byId("trending");
  const draw = ({ items }) =>
    items.length
      ? ranked(items, "trending", format.weight)
      : blank("Nothing yet. The first event starts this list.");
  const content = await api.get("trending", { k: LENGTH }).then(draw, failed);
  if (!inUse(panel)) fill(panel, content);
}

export async function showSimilar(item) {
  byId("item-id").value = item;
  const asked = (latest = Symbol());
  const content = item
    ? await similar(item).catch(failed)
    : blank("Click any item, or enter an id.");
  if (asked === latest) fill(byId("similar"), content);
}

async function similar(item) {
  const [{ items, source }] = await Promise.all([
    api.get("similar", { item, k: LENGTH }),
    api.fetchTitles([item]),
  ]);
  const name = html("strong", {}, text(api.titled(item).title ?? item));
  if (!items.length) return blank("Nothing is known to go with ", name, ".");
  return [
    html("p", { class: "caption" }, CAPTIONS[source], name, "."),
    ranked(items, source, format.score),
  ];
}

function ranked(items, hue, formatScore) {
  api.rememberTitles(items);
  const best = Math.max(...items.map(({ score }) => score), Number.MIN_VALUE);
  const bar = (score) =>
    html("span", { style: { width: `${(100 * Math.max(score, 0)) / best}%` } });
  const row = (entry, index) =>
    html(
      "li",
      {},
      html("span", { class: "rank" }, String(index + 1)),
      html("span", { class: "main" }, itemLink(entry)),
      html("span", { class: "meter", "data-hue": hue }, bar(entry.score)),
      html("span", { class: "value quiet" }, formatScore(entry.score)),
    );
  return html("ol", { class: "rows" }, items.map(row));
}
