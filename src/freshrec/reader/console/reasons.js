// A user's list, with the reasons for each item.

import { attributesOf, facts, html, itemLink, pill, svg, tagsOf } from "./dom.js";
import * as format from "./format.js";
import { labelOf } from "./names.js";
import { isInRules } from "./trial.js";

const THUMB =
  "M3 10h4v11H3zM7 10l4-8c2 0 3 1.5 3 3l-.7 4H19a2 2 0 0 1 2 2.400l-1.5 8a2 2 0 0 1-2 1.600H7";

/**
 * `known` is the catalogue's entry of each item that is named.
 * `before` holds the ids of the list before a rating, to mark what moved.
 */
export function explainedList(user, entries, known, before) {
  const items = entries.map((entry) => ({
    title: known.get(entry.item)?.title,
    signals: {},
    because: [],
    ...entry,
  }));
  const names = [...new Set(items.flatMap(({ signals }) => Object.keys(signals)))];
  names.sort((a, b) => (b === "trending") - (a === "trending") || a.localeCompare(b));
  const reach = (sign) =>
    Math.max(
      ...items.map(({ signals }) =>
        Object.values(signals).reduce((sum, part) => sum + Math.max(sign * part, 0), 0),
      ),
    );
  const axis = { below: reach(-1), length: reach(-1) + reach(1) || 1 };

  const row = (entry, rank) => {
    const earlier = before?.indexOf(entry.item);
    const verdicts = [verdict(entry, "like", "good", user), verdict(entry, "dislike", "bad", user)];
    return html(
      "li",
      { class: earlier === -1 && "arrived" },
      html("span", { class: "rank" }, String(rank + 1)),
      html(
        "div",
        { class: "main" },
        html("div", { class: "verdicts" }, verdicts),
        itemLink(entry),
        before && movement(earlier, rank),
        html(
          "div",
          {},
          tagsOf(known.get(entry.item)),
          attributesOf(known.get(entry.item), isInRules),
        ),
        because(entry, known),
        scoreBySignal(entry, names, axis),
      ),
    );
  };
  const legend = names.map((name) => html("li", { class: "dot", "data-hue": name }, labelOf(name)));
  return [
    html("ul", { class: "legend" }, legend),
    axis.below > 0 &&
      html("p", { class: "caption" }, "Parts to the left of the line count against an item."),
    html("ol", { class: "rows explained" }, items.map(row)),
  ];
}

function movement(earlier, rank) {
  if (earlier === -1) return pill("good", "new");
  if (earlier === rank) return null;
  return earlier > rank ? pill("good", `↑${earlier - rank}`) : pill("warn", `↓${rank - earlier}`);
}

function because({ because: ids }, known) {
  const links = ids.map((id, index) => [
    index > 0 && ", ",
    itemLink(known.get(id) ?? { item: id }, { withId: false }),
  ]);
  return ids.length > 0 && html("p", { class: "because quiet small" }, "Because of ", links);
}

/** A bar that stacks the positive signals right of zero and the negative left. It opens to numbers. */
function scoreBySignal({ score, signals }, names, axis) {
  const share = (value) => `${(100 * value) / axis.length}%`;
  const parts = names.filter((name) => name in signals).map((name) => [name, signals[name]]);
  let [left, right] = [axis.below, axis.below];
  const segments = parts.map(([name, part]) => {
    const start = part < 0 ? (left += part) : (right += part) - part;
    const title = `${labelOf(name)}: ${format.score(part)}`;
    return html("span", {
      "data-hue": name,
      title,
      style: { left: share(start), width: share(Math.abs(part)) },
    });
  });
  const zero =
    axis.below > 0 && html("span", { class: "zero", style: { left: share(axis.below) } });
  return html(
    "details",
    {},
    html(
      "summary",
      { "aria-label": `Score ${format.score(score)}, by signal` },
      html("span", { class: "signals" }, segments, zero),
      html("span", { class: "value quiet" }, format.score(score)),
    ),
    html(
      "dl",
      { class: "facts" },
      facts(parts.map(([name, part]) => [labelOf(name), format.score(part), name])),
    ),
  );
}

function verdict({ item, title = item }, type, hue, user) {
  const attributes = {
    type: "button",
    class: "icon",
    "data-hue": hue,
    "data-type": type,
    "data-about": item,
    "data-name": title,
    title: `${format.label(type)} as ${user}`,
    "aria-label": `${format.label(type)} ${title} as ${user}`,
  };
  return html(
    "button",
    attributes,
    svg("svg", { viewBox: "0 0 24 24" }, svg("path", { d: THUMB })),
  );
}
