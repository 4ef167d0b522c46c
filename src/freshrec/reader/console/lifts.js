// What each variant's users did, with every lift and its interval drawn on one axis.

import { html, pill, strong, text } from "./dom.js";
import * as format from "./format.js";

const HUES = { better: "good", worse: "bad" };
const STEPS = [0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 25, 50, 100];
const MOST_STEPS = 5;

const hueOf = (verdict) => HUES[verdict] ?? "other";
export const verdictPill = (verdict) => verdict && pill(hueOf(verdict), format.label(verdict));

/** The goal comes first. `variants` are the report's, each with its name, and the control first. */
export function liftChart({ goal }, variants) {
  const types = Object.keys(variants[0].types).sort((a, b) => (b === goal) - (a === goal));
  const axis = axisFor(variants.flatMap((each) => Object.values(each.types)));
  const compared = variants.length > 1;
  const group = (type) =>
    html(
      "div",
      { class: "lift-group" },
      html(
        "h3",
        {},
        strong(type),
        compared && type === goal && html("span", { class: "quiet" }, " goal"),
      ),
      variants.map(({ name, types }, place) => row(name, types[type], place > 0 && axis)),
    );
  const ticks = axis.ticks.map((tick) =>
    html("span", { style: { left: axis.at(tick) } }, format.change(tick)),
  );
  const head = html(
    "div",
    { class: "lift head" },
    html("span", { class: "share" }, "Share of users who did it"),
    compared && [
      html("span", { class: "ticks", "aria-hidden": "true" }, ticks),
      html("span", { class: "change" }, "Lift over ", text(variants[0].name)),
    ],
  );
  return types.length > 0 && html("div", { class: "lifts" }, head, types.map(group));
}

/** Without an axis, it is the control's row. */
function row(name, { users, events, on_shown, rate, lift, lift_interval: ends, verdict }, axis) {
  const counts = `${format.counted(users, "user")}, ${format.counted(events, "event")}, ${format.whole(on_shown)} on shown`;
  const range = ends ? ends.map((end) => format.change(end)).join(" to ") : "no interval yet";
  return html(
    "div",
    { class: "lift" },
    html(
      "span",
      { class: "share" },
      html("span", {}, text(name)),
      html("span", {}, format.percent(rate)),
      html("span", { class: "quiet small" }, counts),
    ),
    axis && [
      html(
        "span",
        { class: "plot", "data-hue": hueOf(verdict), "aria-hidden": "true" },
        html("span", { class: "zero", style: { left: axis.at(0) } }),
        ends && marks(lift, ends, axis),
      ),
      html(
        "span",
        { class: "change" },
        lift !== null && html("span", {}, html("strong", {}, format.change(lift)), ` (${range})`),
        verdictPill(verdict),
      ),
    ],
  );
}

function marks(lift, [low, high], { at, last }) {
  const style = { left: at(low), right: `calc(100% - ${at(high)})` };
  return [
    html("span", { class: high > last ? "interval open" : "interval", style }),
    html("span", { class: "estimate", style: { left: at(lift) } }),
  ];
}

/** It holds zero and every estimate. A vast early interval runs off it, to leave the rest room. */
function axisFor(counts) {
  const known = counts.filter((each) => each.lift_interval);
  const most = Math.max(1, ...known.map(({ lift }) => 2.5 * lift));
  const low = Math.min(-0.01, ...known.map((each) => each.lift_interval[0]));
  const high = Math.max(0.01, ...known.map((each) => Math.min(each.lift_interval[1], most)));
  const step = STEPS.find((each) => (high - low) / each <= MOST_STEPS - 1) ?? high;
  const [from, to] = [Math.floor(low / step), Math.ceil(high / step)];
  const [first, last] = [Math.max(from * step, -1), to * step]; // nothing falls by more than all
  const ticks = Array.from({ length: to - from + 1 }, (_, index) => (from + index) * step);
  const at = (value) => `${(100 * (Math.min(value, last) - first)) / (last - first)}%`;
  return { at, last, ticks: known.length ? ticks.filter((tick) => tick >= first) : [] };
}
