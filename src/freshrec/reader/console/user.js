// One user: their list, history and neighbours, and rating an item as them.

import * as api from "./api.js";
import {
  blank,
  byId,
  failed,
  fill,
  html,
  itemLink,
  keyButton,
  linkButton,
  showSome,
  text,
} from "./dom.js";
import * as format from "./format.js";
import { hrefWith, place } from "./place.js";
import { explainedList } from "./reasons.js";

const HISTORY_ROWS = 10;
const NEIGHBOURS = 8;
const WAITS = 4; // each as long as the reader's after_timeout

let shown = { user: "", list: [], history: [] };
let latest;
let sending = false;
let acceptsEvents = true;

export function noteIntake(accepts) {
  acceptsEvents = accepts;
}

/** With `after`, the position of an event, wait for it and mark what it changed. */
export async function showUser(after) {
  const { user, method } = place();
  const asked = (latest = Symbol());
  byId("user-id").value = user;
  byId("method").value = method;
  const [list, held, neighbours] = user ? await fetchAll(user, method, after) : [];
  if (asked !== latest) return null;
  byId("user-blank").hidden = Boolean(user);
  byId("user-found").hidden = !user;
  notify("good");
  if (!user) return null;

  const before = after && shown.list;
  shown = { user, list: ids(list.items), history: ids(held.history) };
  const mayRate = acceptsEvents && !held.denied;
  byId("rate-fields").disabled = !mayRate;
  fill(byId("rate-hint"), rateHint(held));
  fill(byId("list"), list.items ? listOf(list, method, before, mayRate) : failed(list));
  fill(byId("neighbours"), neighbours.items ? chips(neighbours.items) : failed(neighbours));
  if (held.history?.length) showSome(byId("history"), held.history, HISTORY_ROWS, historyOf);
  else fill(byId("history"), held.history ? blank("Nothing yet.") : failed(held));
  const offered = (list.items ?? []).map(({ item, title }) =>
    html("option", { value: item }, title),
  );
  fill(byId("shown-items"), offered);
  return list;
}

export async function rate(item, rating) {
  await api.fetchTitles([item]).catch(() => {});
  return send({ item, rating }, ["Rated ", nameOf(api.titled(item)), ` ${rating}.`]);
}

const ids = (entries = []) => entries.map(({ item }) => item);
const nameOf = ({ item, title }) => html("strong", {}, text(title ?? item));
const judge = (entry, type) =>
  send({ item: entry.item, type }, [`${format.label(type)}d `, nameOf(entry), "."]);

/** Three answers, or in the place of each its `Failure`. */
async function fetchAll(user, method, after) {
  const ask = (path, query) => api.get(path, { user, ...query }).catch((failure) => failure);
  let [list, waits] = [null, 0];
  do list = await ask("recommendations", { method, explain: true, after });
  while (list.caught_up === false && ++waits < WAITS);
  const [held, neighbours] = await Promise.all([
    ask("export"),
    ask("similar-users", { k: NEIGHBOURS }),
  ]);
  api.rememberTitles([...(list.items ?? []), ...(held.history ?? [])]);
  // Ids stand in for titles that cannot be had.
  await api.fetchTitles((list.items ?? []).flatMap(({ because }) => because)).catch(() => {});
  return [list, held, neighbours];
}

/** Whether the reader took the event. */
async function send(event, done) {
  if (sending) return false;
  sending = true;
  const { user, list: before, history } = shown;
  try {
    const { position } = await api.post("events", { user, ...event });
    if (user !== place().user) return true;
    notify("other", done, " Waiting for a worker…");
    const list = await showUser(position);
    if (!list?.items) return true;
    // Taking an item out would also lose what the user had done with it before.
    const undoable = !event.op && !history.includes(event.item);
    const undo = () =>
      send({ op: "unrate", item: event.item }, ["Took back ", nameOf(api.titled(event.item)), "."]);
    const outcome = list.caught_up
      ? change(before, shown.list)
      : "The event is stored, but no worker has published it yet.";
    notify(
      list.caught_up ? "good" : "warn",
      done,
      ` ${outcome} `,
      undoable && linkButton("Undo", undo),
    );
    return true;
  } catch (failure) {
    notify("bad", format.sentence(failure.message));
    return false;
  } finally {
    sending = false;
    byId("notice").focus();
  }
}

function change(before, now) {
  const arrived = now.filter((item) => !before.includes(item)).length;
  if (arrived) return `${format.counted(arrived, "new item")} in the list.`;
  return JSON.stringify(before) === JSON.stringify(now)
    ? "The list is the same."
    : "The list has changed.";
}

function notify(hue, ...words) {
  fill(byId("notice"), words).dataset.hue = hue;
}

function rateHint(held) {
  if (!acceptsEvents) return "This reader was started without Kafka, so it takes no events.";
  if (held.denied) return ["Rating needs the write key. ", keyButton()];
  return "Ratings, likes and dislikes are real events: the model learns from them.";
}

function listOf({ items, source }, method, before, mayRate) {
  if (!items.length) return blank("No item is left to recommend. Rate one to add it.");
  const fallback = [
    `The list falls back on ${source}: ${method} has nothing to go on for `,
    html("strong", {}, text(shown.user)),
    ".",
  ];
  return [
    source !== method && html("p", { class: "caption" }, fallback),
    explainedList(items, before, mayRate && judge),
  ];
}

function historyOf(entries) {
  const row = ({ ts, rating, weight, ...entry }) => {
    const when = html(
      "p",
      { class: "quiet small", title: format.moment(ts) },
      format.ago(Date.now() / 1000 - ts),
    );
    const value =
      rating === undefined
        ? html("span", { class: `value ${weight < 0 ? "bad" : "quiet"}` }, `weight ${weight}`)
        : html("span", { class: "value" }, `rated ${rating}`);
    return html("li", {}, html("div", { class: "main" }, itemLink(entry), when), value);
  };
  return html("ol", { class: "rows" }, entries.map(row));
}

function chips(entries) {
  const chip = ({ user }) => html("a", { href: hrefWith({ user }), "data-user": user }, text(user));
  return entries.length ? html("div", { class: "chips" }, entries.map(chip)) : blank("None yet.");
}
