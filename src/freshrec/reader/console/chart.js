// A line chart of the last minutes. Its window grows with the time that the page has been open.

import { fill, svg } from "./dom.js";
import { span } from "./format.js";

const WINDOWS_SECONDS = [30, 60, 120, 300, 600];
const GAP_SECONDS = 8; // samples further apart are not joined
const MARGIN = { left: 44, right: 4, top: 8, bottom: 18 };

export class Chart {
  #samples = []; // {time, values: {line name: number}}, oldest first
  #pointerX = null;

  /** `show(values)` is given the newest sample, or the one under the pointer. */
  constructor(element, { format, leastTop, waiting, show }) {
    Object.assign(this, { element, format, leastTop, waiting, show });
    new ResizeObserver(() => this.#draw()).observe(element);
    element.addEventListener("pointermove", (event) => {
      this.#pointerX = event.clientX - element.getBoundingClientRect().left;
      this.#draw();
    });
    element.addEventListener("pointerleave", () => {
      this.#pointerX = null;
      this.#draw();
    });
  }

  add(values) {
    const time = Date.now() / 1000;
    const known = Object.entries(values).filter(([, value]) => Number.isFinite(value));
    this.#samples = this.#samples.filter((each) => each.time >= time - WINDOWS_SECONDS.at(-1));
    this.#samples.push({ time, values: Object.fromEntries(known) });
    this.#draw();
  }

  #draw() {
    const samples = this.#samples;
    const { width, height } = this.element.getBoundingClientRect();
    if (!samples.length || !width) return;
    const now = samples.at(-1).time;
    const seconds = WINDOWS_SECONDS.find((each) => each >= now - samples[0].time);
    const top = roundUp(
      Math.max(this.leastTop, ...samples.flatMap((each) => Object.values(each.values))),
    );
    const [left, right, floor] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
    const x = (time) => right - ((now - time) / seconds) * (right - left);
    const y = (value) => floor - (value / top) * (floor - MARGIN.top);
    const names = [...new Set(samples.flatMap((each) => Object.keys(each.values)))].reverse();
    const distance = (sample) => Math.abs(x(sample.time) - (this.#pointerX ?? right));
    const shown = samples.reduce((best, each) => (distance(each) <= distance(best) ? each : best));
    const words = (x, y, anchor, content) => svg("text", { x, y, "text-anchor": anchor }, content);

    const line = (name) =>
      runs(samples, name).map((run) => {
        const points = run.map((each) => `${x(each.time)},${y(each.values[name])}`);
        const d = `M${points[0]}L${points.join("L")}`;
        const area = `${d}V${floor}H${x(run[0].time)}Z`;
        return [
          names.length === 1 && svg("path", { class: "area", "data-hue": name, d: area }),
          svg("path", { class: "line", "data-hue": name, d }),
        ];
      });

    fill(
      this.element,
      (names.length ? [0, top / 2, top] : [0, top]).map((value) => [
        svg("path", { class: "rule", d: `M${left},${Math.round(y(value)) + 0.5}H${right}` }),
        words(left - 6, y(value) + 4, "end", this.format(value)),
      ]),
      words(left, height - 2, "start", `${span(seconds)} ago`),
      words(right, height - 2, "end", "now"),
      !names.length && words((left + right) / 2, y(top / 2) + 4, "middle", this.waiting),
      names.map(line),
      this.#pointerX !== null &&
        svg("path", { class: "pointer", d: `M${x(shown.time)},${y(top)}V${floor}` }),
      Object.entries(shown.values)
        .reverse()
        .map(([name, value]) =>
          svg("circle", { "data-hue": name, cx: x(shown.time), cy: y(value), r: 2.5 }),
        ),
    );
    this.show(shown.values);
  }
}

/** The stretches of `samples` in which a line has no gap. */
function runs(samples, name) {
  const found = [];
  let before;
  for (const sample of samples) {
    const present = name in sample.values;
    if (present && before && sample.time - before.time < GAP_SECONDS) found.at(-1).push(sample);
    else if (present) found.push([sample]);
    before = present && sample;
  }
  return found;
}

/** A round number above `value`, whose half is round too. */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 1.2, 2, 3, 4, 6, 8, 10, 12].find((step) => step * unit >= value * 1.05);
}
