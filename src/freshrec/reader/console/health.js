// The header, the three charts and the table of workers, all from /v1/status.

import { Chart } from "./chart.js";
import { blank, byId, facts, fill, html, pill, strong, table, update } from "./dom.js";
import * as format from "./format.js";
import { labelOf } from "./names.js";

const TROUBLE = ["behind", "log_outage", "store_outage", "disagreeing"];
const AT_EASE = ["ready", "replaced"]; // a replaced worker's shard was split, and it can be stopped
const START_SECONDS = 60; // after the reader's start, in which workers may be starting too
const RETRAINS = new Map([
  ["accepted", "New model went live"],
  ["worse", "Live model was better"],
  ["too_few_ratings", "Too few ratings to need one"],
]);

let methods = []; // those on the scoreboard
let seenWorker = false; // since the reader last began to answer

const part = (card, selector) => byId(card).querySelector(selector);
function headline(card, words) {
  update(part(card, "strong"), words);
  part(card, "strong").classList.toggle("quiet", words === "–");
}
const showFacts = (card, entries) => update(part(card, "dl"), facts(entries));

const throughput = new Chart(part("throughput", "svg"), {
  format: format.short,
  leastTop: 1.5,
  waiting: "No worker is reporting",
  show: ({ good }) => headline("throughput", good < 100 ? good.toFixed(1) : format.whole(good)),
});

const freshness = new Chart(part("freshness", "svg"), {
  format: format.span,
  leastTop: 0.008,
  waiting: "No live event in the last minute",
  show: ({ good }) => headline("freshness", format.span(good)),
});

const scoreboard = new Chart(part("scoreboard", "svg"), {
  format: format.roundPercent,
  leastTop: 0.08,
  waiting: "Too early to say",
  show(rates) {
    headline("scoreboard", format.percent(rates.blend));
    showFacts(
      "scoreboard",
      methods.map((name) => [labelOf(name), format.percent(rates[name]), name]),
    );
  },
});

export function showStatus(status) {
  const { workers } = status;
  showFigures(workers, status.refused);
  showScoreboard(workers, status.min_judged);
  update(byId("outsize"), (status.outsize_users ?? []).map(outsizeNote));
  seenWorker ||= workers.length > 0;
  if (!workers.length) return showNoWorker(status);
  const problems = workers.flatMap(({ id, problems, erasure_overdue }) =>
    [
      ...problems,
      ...(erasure_overdue ? ["A forgotten user is held past erasure_period."] : []),
    ].map((problem) => `Worker ${id}: ${problem}`),
  );
  problems.unshift(...status.missing_shards.map(missingShard));
  const unready = workers.find((worker) => !AT_EASE.includes(worker.status));
  if (status.missing_shards.length) showState("bad", "Shard missing", problems);
  else if (unready) showState(hueOf(unready.status), format.label(unready.status), problems);
  else if (problems.length) showState("warn", "Needs attention", problems);
  else showState("good", "Healthy", []);
}

const shardName = ({ shard, shards }) => `${shard} of ${shards}`;
const missingShard = (missing) =>
  `No worker publishes shard ${shardName(missing)}. Its users keep their last lists.`;

const outsizeNote = ({ user, share }) =>
  html(
    "p",
    {},
    "The id ",
    strong(user),
    ` sent ${format.roundPercent(share)} of recent events. `,
    "If it is a crawler's, or guests share it, add it to ",
    html("code", {}, "ignore_users"),
    ".",
  );

function showNoWorker({ starting, started_at, published_at, wall_time: now }) {
  const say = (words) => update(byId("workers"), blank(words));
  if (starting) {
    say("The worker is starting. A first start compiles the engine, which can take minutes.");
    return showState("warn", "Starting", []);
  }
  if (!seenWorker && (!published_at || now - started_at < START_SECONDS)) {
    say([
      "None has reported yet. If none is starting, run ",
      html("code", {}, "freshrec worker"),
      ".",
    ]);
    return showState("warn", "Waiting for a worker", []);
  }
  const lists = published_at
    ? ` Lists are still served, as they were ${format.ago(now - published_at)}.`
    : "";
  say("No worker is running.");
  showState("bad", "No worker", [`No worker is running.${lists}`]);
}

export function showOutage(failure) {
  seenWorker = false;
  showFigures([]);
  showScoreboard([]);
  update(byId("workers"), blank("Unknown, until the reader answers again."));
  const kept = "Trying again. The lists below are the last that it gave.";
  showState("bad", "Unavailable", [`${format.sentence(failure.message)} ${kept}`]);
}

/** Workers judge the same events, so the one that has judged most speaks for all. */
function showScoreboard(workers, needed) {
  const [{ judged, hit_rate: rates } = {}] = workers.toSorted((a, b) => b.judged - a.judged);
  if (rates) methods = Object.keys(rates);
  scoreboard.add(judged >= needed ? rates : {});
  const count =
    judged >= needed
      ? `${format.whole(judged)} picks judged`
      : `${judged} of ${needed} picks judged`;
  update(byId("judged"), workers.length > 0 && count);
}

export function showState(hue, words, problems) {
  const [state, banner] = [byId("state"), byId("problems")];
  state.dataset.hue = hue;
  // Screen readers announce these two whenever they are written.
  if (state.textContent !== words) fill(state, words);
  if (banner.textContent !== problems.join(""))
    fill(
      banner,
      problems.map((each) => html("li", {}, each)),
    );
}

const hueOf = (status) =>
  ({ ready: "good", replaced: "other" })[status] ?? (TROUBLE.includes(status) ? "bad" : "warn");

/** Every worker learns every event, so their figures do not add up. Only the backlog does. */
function showFigures(workers, refused = {}) {
  const known = (figure) => workers.map(figure).filter(Number.isFinite);
  const most = (name) => Math.max(...known((worker) => worker[name]));
  const sum = (values) => (values.length ? values.reduce((a, b) => a + b) : NaN);

  throughput.add({ good: most("events_per_second") });
  freshness.add({ good: most("latency_p99") });

  const rejected = known((worker) => sum([0, ...Object.values(worker.rejections)]));
  showFacts("throughput", [
    ["Messages waiting to be learned", format.whole(most("lag"))],
    ["Messages rejected", format.whole(sum([Math.max(...rejected), ...Object.values(refused)]))],
  ]);
  showFacts("freshness", [
    ["Lists waiting to be written", format.whole(sum(known((worker) => worker.backlog)))],
    [
      "Stored lists trail the model by up to",
      format.span(Math.round(most("oldest_list_age") * 10) / 10),
    ],
  ]);
  const totals = ["event", "user", "item"].map((noun) => format.counted(most(`${noun}s`), noun));
  update(byId("totals"), workers.length > 0 && totals.join(" · "));
  if (workers.length) update(byId("workers"), table(columnsFor(workers), workers));
}

const columnsFor = (workers) => ({
  Worker: ({ id }) => id,
  ...(workers.some(({ shards }) => shards > 1) && { Shard: shardName }),
  ...COLUMNS,
});

const COLUMNS = {
  Status: ({ status }) => pill(hueOf(status), format.label(status)),
  "Up for": (worker) => format.span(Math.round(worker.wall_time - worker.started_at)),
  Partitions: ({ partitions }) => String(partitions.length),
  Lag: ({ lag }) => format.whole(lag),
  RMSE: ({ rmse }) => rmse?.toFixed(3) ?? "–",
  Retrain: ({ retraining, last_retrain: last, wall_time: now }) => {
    if (retraining) return "Running";
    if (!last) return "None yet";
    const outcome = RETRAINS.get(last.reason) ?? "Failed";
    return html(
      "span",
      { title: last.reason },
      `${outcome}, ${format.ago(now - last.finished_at)}`,
    );
  },
  Snapshot: ({ snapshot_age: age }) => (age === null ? "None yet" : format.ago(age)),
  Memory: ({ memory_bytes }) => format.megabytes(memory_bytes),
};
