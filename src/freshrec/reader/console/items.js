// Trending now, and the items similar to one.

import * as api from "./api.js";
import { deployment, emptinessCheck } from "./deployment.js";
import {
  attributesOf,
  blank,
  byId,
  failed,
  fill,
  html,
  itemLink,
  strong,
  tagsOf,
  update,
} from "./dom.js";
import * as format from "./format.js";
import { place } from "./place.js";

const LENGTH = 10;
const CAPTIONS = new Map([
  ["item_cf", "The same users go for these and "],
  ["together", "These are taken with or after "],
  ["tags", "No user links it to another item yet. These share tags with "],
  ["trending", "Trending items stand in, as nothing is known to go with "],
]);

const isBelieved = emptinessCheck();

let latest;
let incomplete = false;

/** Whether the similar items were drawn in an outage, so that a later try may give more. */
export const similarFailed = () => incomplete;

export async function showTrending() {
  const panel = byId("trending");
  const answer = await api.attempt("trending", { k: LENGTH });
  const believed = answer.published_at && isBelieved(answer.items.length);
  if (!believed && panel.querySelector("li")) return;
  if (answer.items?.length) update(panel, ranked(answer.items, "trending", format.weight));
  else if (!answer.items) fill(panel, failed(answer));
  else
    update(
      panel,
      blank(
        deployment.serving
          ? "Nothing yet. The first event starts this list."
          : "Waiting for a worker.",
      ),
    );
}

/** Gives the item's entry. With `refresh`, a failure does not replace what is shown. */
export async function showSimilar({ refresh = false } = {}) {
  const { item, by } = place();
  const [panel, asked] = [byId("similar"), (latest = Symbol())];
  const [list, known] = item
    ? await Promise.all([
        api.attempt("similar", { item, method: by, k: LENGTH }),
        api.catalogue([item]).catch((failure) => failure),
      ])
    : [];
  if (asked !== latest) return undefined;
  const failure = [list, known].find((each) => each instanceof api.Failure);
  const outage = failure?.outage;
  incomplete = outage || !deployment.serving;
  if (outage && refresh && panel.querySelector("li")) return undefined;
  if (!item) fill(panel, blank("Click any item, or search for one."));
  else fill(panel, failure ? failed(failure) : similar(item, known.get(item), list));
  return item && !failure ? known.get(item) : undefined;
}

function similar(item, entry, { items, source }) {
  if (!entry)
    return deployment.serving
      ? blank("No item has the id ", strong(item), ".")
      : blank("Waiting for a worker.");
  const name = strong(entry.title ?? item);
  const caption = html("p", { class: "caption" }, CAPTIONS.get(source) ?? "More like ", name, ".");
  const about = [
    !entry.eligible && "It is hidden or expired, so no list holds it. ",
    tagsOf(entry),
    attributesOf(entry),
  ];
  return [
    items.length ? caption : blank("Nothing is known to go with ", name, "."),
    about.some(Boolean) && html("div", { class: "caption" }, about),
    ranked(items, source, format.score),
  ];
}

function ranked(items, hue, formatScore) {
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
