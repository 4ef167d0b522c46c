// One user: their list, history and neighbours.

import * as api from "./api.js";
import { deployment } from "./deployment.js";
import { blank, byId, failed, fill, html, keyButton, showSome, strong, text } from "./dom.js";
import { historyOf } from "./history.js";
import { labelOf } from "./names.js";
import { href, place } from "./place.js";
import { withdrawQuestion } from "./question.js";
import { explainedList } from "./reasons.js";
import { listRequest } from "./trial.js";

const HISTORY_ROWS = 10;
const NEIGHBOURS = 8;

let shown = { user: "", list: [] };
let latest;

/** The `pendingKey` of each event that is on its way. */
export const pending = new Set();
export const pendingKey = (user, item) => JSON.stringify([user, item]);

/** The user whom the controls act for. There is none while the page speaks of two. */
export function actingUser() {
  const { user, mayRate } = shown;
  return mayRate && user === place().user && user === byId("user-id").value ? user : null;
}

/** Whether the panels were drawn in an outage, so that a later try may give more. */
export const userFailed = () => shown.failed === true;

/**
 * Gives the ids of the list before and after, if it was drawn.
 * With `refresh`, nobody has asked, so a failure does not replace what is shown.
 * With `after`, the position of an event, what that changed is marked.
 */
export async function showUser({ refresh = false, after } = {}) {
  const [{ user }, request] = [place(), listRequest()];
  const url = api.urlOf(...request);
  const asked = (latest = Symbol());
  showControls();
  const [list, held, neighbours, known] = user ? await fetchAll(user, request, after) : [];
  if (asked !== latest) return null;
  const same = url === shown.url;
  const outage = [list, held, neighbours].some((each) => each?.outage);
  if (same && refresh && outage) {
    shown.failed = true;
    return null;
  }
  const before = same && after ? shown.list : null;
  const historyRows = user === shown.user ? byId("history").querySelectorAll("li").length : 0;
  shown = {
    user,
    url,
    list: (list?.items ?? []).map(({ item }) => item),
    failed: outage || !deployment.serving,
    denied: held?.denied,
    mayRate: deployment.status.accepts_events && !held?.denied,
  };
  if (user) {
    fill(byId("request"), `GET /${url}`);
    fill(byId("list"), list.items ? listOf(list, known, before) : failed(list));
    fill(byId("neighbours"), neighbours.items ? chips(neighbours.items) : failed(neighbours));
    held.history?.sort((a, b) => b.ts - a.ts); // the API's order is that of first events
    const rows = Math.max(historyRows, HISTORY_ROWS);
    if (held.history?.length) showSome(byId("history"), held.history, rows, historyOf);
    else fill(byId("history"), held.history ? nothing("Nothing yet.") : failed(held));
  }
  showControls();
  return before && [before, shown.list];
}

/** Name the user on every control, and switch off those that should not be used now. */
export function showControls() {
  const [acting, wanted] = [actingUser(), place().user];
  byId("user-blank").hidden = Boolean(shown.user);
  byId("user-found").hidden = !shown.user;
  byId("user-found").ariaBusy = String(wanted !== shown.user);
  for (const name of byId("user").querySelectorAll(".who")) fill(name, shown.user);
  byId("rate-fields").disabled = !acting;
  if (!acting) withdrawQuestion(byId("rate-form"));
  for (const thumb of byId("list").querySelectorAll("[data-type]"))
    thumb.disabled = !acting || pending.has(pendingKey(acting, thumb.dataset.about));
  const hint = fill(html("p", {}), rateHint(acting, wanted));
  if (hint.textContent !== byId("rate-hint").textContent)
    fill(byId("rate-hint"), [...hint.childNodes]);
}

function rateHint(acting, wanted) {
  if (!deployment.status.accepts_events)
    return "This reader was started without Kafka, so it takes no events.";
  if (shown.denied) return ["Rating needs the write key. ", keyButton()];
  if (wanted !== shown.user) return ["Loading ", strong(wanted), "…"];
  if (!acting) return ["This is still ", strong(shown.user), ". Press Look up to change the user."];
  const [low, high] = deployment.status.rating_scale ?? deployment.ratingRange ?? [];
  const scale =
    low === undefined
      ? "Nothing has been rated yet, so the first ratings set the scale."
      : low === high
        ? `Every rating so far is ${low}.`
        : `Ratings run from ${low} to ${high}.`;
  return `${scale} Ratings and thumbs are real events, which the model learns.`;
}

/** Three answers, or in the place of each its `Failure`, and the catalogue of the list's items. */
async function fetchAll(user, [listPath, rules], after) {
  const ask = (path, query) => api.attempt(path, { user, after, ...query });
  const answers = await Promise.all([
    api.attempt(listPath, [...rules, ["explain", true], ["after", after]]),
    ask("export"),
    ask("similar-users", { k: NEIGHBOURS }),
  ]);
  const named = (answers[0].items ?? []).flatMap(({ item, because = [] }) => [item, ...because]);
  return [...answers, await api.catalogue(named).catch(() => new Map())];
}

const nothing = (words) => blank(deployment.serving ? words : "Waiting for a worker.");

function listOf(answer, known, before) {
  const { items, source } = answer;
  const { shelf, filter, more } = place();
  const origin = shelf ? shelfNote(answer) : items.length > 0 && fallbackNote(source);
  const empty = () =>
    source === "external"
      ? blank("This variant has no items: your app shows its own list.")
      : nothing(
          shelf || filter || more
            ? "No item is left for this user under these rules."
            : "This method has no item for this user.",
        );
  return [
    origin && html("p", { class: "caption" }, origin),
    items.length ? explainedList(shown.user, items, known, before) : empty(),
  ];
}

function shelfNote({ variant }) {
  const whose = place().variant
    ? ["A preview of variant ", strong(variant), ". "]
    : [strong(shown.user), " is in variant ", strong(variant), ". "];
  return [variant && whose, "Looking here does not count as shown."];
}

function fallbackNote(source) {
  const { method = deployment.schema("recommendations", "method").default } = place();
  return (
    source !== method && [
      `${labelOf(method)} has nothing to go on for `,
      strong(shown.user),
      ` yet, so this list is ${labelOf(source)}.`,
    ]
  );
}

function chips(entries) {
  const chip = ({ user }) => html("a", { href: href({ user }), "data-user": user }, text(user));
  return entries.length ? html("div", { class: "chips" }, entries.map(chip)) : nothing("None yet.");
}
