// The report of one shelf: its verdict, its variants, and each lift with its interval.

import * as api from "./api.js";
import { deployment, emptinessCheck } from "./deployment.js";
import { blank, byId, choose, failed, html, option, pill, table, text, update } from "./dom.js";
import * as format from "./format.js";
import { liftChart, verdictPill } from "./lifts.js";
import { go, place } from "./place.js";

const HOW_TO_START =
  "No experiment is running. Give a shelf `[shelves.NAME.variants]` in the settings, and have " +
  "your app send the `shown` event of each answer.";

const isBelieved = emptinessCheck();

let latest;
let drawn; // the shelf and goal of the counts on show

/** An outage, or a store that is being filled again, does not replace the counts on show. */
export async function showExperiment() {
  const shelves = deployment.shelves
    .filter(({ variants }) => variants.length)
    .map((each) => each.shelf);
  const { experiment: shelf = shelves[0], goal } = place();
  const [panel, asked] = [byId("report"), (latest = Symbol())];
  const report = shelf && (await api.attempt("report", { shelf, goal }));
  if (asked !== latest) return;
  const subject = JSON.stringify([shelf, goal]);
  if (subject === drawn && (report.outage || !isBelieved(report.started))) return;
  drawn = report?.started && subject;

  byId("to-experiments").hidden = !shelves.length;
  offer("experiment", shelf ? [...new Set([...shelves, shelf])] : [], shelf);
  offer("goal", Object.keys(report?.variants?.[report.control]?.types ?? {}), report?.goal);
  if (!report) update(panel, blank(withCode(HOW_TO_START)));
  else update(panel, report.variants ? described(report) : failed(report));
}

function offer(id, names, chosen) {
  update(
    byId(id),
    names.map((name) => option(name)),
  );
  byId(id).closest("label").hidden = !names.length;
  choose(id, chosen);
}

export function watchExperiments() {
  for (const id of ["experiment", "goal"])
    byId(id).addEventListener("change", () => {
      go({ goal: id === "goal" && byId("goal").value, experiment: byId("experiment").value });
      showExperiment();
    });
}

/** The server's sentences put code between backticks. */
const withCode = (words) =>
  words.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));

function described(report) {
  const { summary, started, ended, control, method, confidence } = report;
  const warning = ({ message }) => html("li", {}, withCode(message));
  const warnings = html("ul", { class: "banner warnings" }, report.warnings.map(warning));
  if (!started)
    return [blank(deployment.serving ? withCode(summary) : "Waiting for a worker."), warnings];
  // An object puts keys such as "2" first, whatever the server's order.
  const variants = Object.entries(report.variants)
    .map(([name, each]) => ({ name, ...each }))
    .sort((a, b) => (b.name === control) - (a.name === control));
  const columns = {
    Variant: ({ name }) => text(name),
    Users: ({ users }) => format.whole(users),
    "Lists shown": ({ lists }) => format.whole(lists),
    "Click-through": (each) => format.percent(each.click_through),
    Verdict: ({ name, verdict }) =>
      name === control ? pill("other", "Control") : verdictPill(verdict),
  };
  const notes = [
    `Counted since ${format.moment(started)}${ended ? ", and now ended" : ""}. `,
    `The ${format.roundPercent(confidence)} intervals hold however often you look. Method: ${method}.`,
  ];
  return [
    html("p", { class: "summary" }, withCode(summary)),
    warnings,
    table(columns, variants),
    liftChart(report, variants),
    html("p", { class: "quiet small" }, notes),
  ];
}
