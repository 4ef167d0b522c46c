// Ratings, thumbs and Undo. Each is sent in its turn, for the user it was made for.

import * as api from "./api.js";
import { deployment } from "./deployment.js";
import { byId, fill, html, linkButton, onSubmit, strong } from "./dom.js";
import * as format from "./format.js";
import { whatWasDone } from "./history.js";
import { ItemPicker } from "./picker.js";
import { place } from "./place.js";
import { ask } from "./question.js";
import { actingUser, pending, pendingKey, showControls, showUser } from "./user.js";

const WAITS = 4; // each as long as the reader's after_timeout
const NOT_SHOWN = " The event is stored, but no worker has published it yet.";

let queue = Promise.resolve();
let queued = 0;

export function watchRatings() {
  const form = byId("rate-form");
  const picker = new ItemPicker(byId("rate-item"), () => byId("rating").focus());
  onSubmit("rate-form", async () => {
    const [user, rating] = [actingUser(), byId("rating").valueAsNumber];
    const entry = await picker
      .resolve({ mayCreate: true })
      .catch((failure) => ask(form, format.sentence(failure.message), []));
    if (!entry || !(await isMeant(rating)) || !user || user !== actingUser()) return;
    form.reset();
    byId("rate-item").focus();
    send(user, entry, { rating });
  });
  byId("list").addEventListener("click", (event) => {
    const thumb = event.target.closest("[data-type]");
    // The second click of a double click would land on whichever item has moved up.
    if (!thumb || event.detail > 1 || !actingUser()) return;
    const { about: item, name: title, type } = thumb.dataset;
    thumb.ariaPressed = "true";
    send(actingUser(), { item, title }, { type });
  });
  byId("notices-close").addEventListener("click", () => fill(byId("notice")));
}

function isMeant(rating) {
  const declared = deployment.status.rating_scale;
  const [low, high] = declared ?? deployment.ratingRange ?? [rating, rating];
  if (low <= rating && rating <= high) return true;
  const form = byId("rate-form");
  if (declared) return ask(form, `A rating here is from ${low} to ${high}.`, []);
  const usual = low === high ? `are all ${low}` : `run from ${low} to ${high}`;
  return ask(form, `Ratings so far ${usual}. Did you mean ${rating}?`, [
    [`Send ${rating} anyway`, true],
  ]);
}

/**
 * Run `task(say)` after all earlier ones. `say(hue, ...words)` writes its own line of the notice,
 * after `what`. Lines stay until something is done while nothing is queued.
 */
function enqueue(user, item, what, task, line = html("p", {})) {
  const say = (hue, ...words) => {
    fill(line, what, words).dataset.hue = hue;
    if (hue === "bad" && !line.isConnected) byId("notice").append(line);
  };
  if (!line.isConnected) {
    if (!queued) fill(byId("notice"));
    byId("notice").append(line);
  }
  say("other", queued ? " Queued…" : " Sending…");
  queued++;
  pending.add(pendingKey(user, item));
  showControls();
  queue = queue
    .then(() => task(say, line))
    .catch(({ outage, message }) =>
      say("bad", outage ? " Not confirmed: " : " Not sent: ", message, "."),
    )
    .finally(() => {
      queued--;
      pending.delete(pendingKey(user, item));
      showControls();
      if (document.activeElement === document.body) byId("notice").focus({ preventScroll: true });
    });
}

function send(user, { item, title }, event) {
  const names = () => [strong(title ?? item), event.type ? "" : ` ${event.rating}`];
  const verb = event.type ? `${format.label(event.type)}d` : "Rated";
  enqueue(user, item, [`${verb} `, names(), " as ", strong(user), "."], async (say, line) => {
    const earlier = await heldNow(user, item);
    const { position } = await api.post("events", { user, item, ...event });
    say("other", " Waiting for a worker…");
    const { current, entry } = await heldAfter(user, item, position, WAITS);
    if (!current) return say("warn", NOT_SHOWN);
    const outcome = await redraw(user, position);
    // `unrate` takes out the whole entry, so it undoes only an event that made the entry.
    if (earlier.entry)
      return say(
        "good",
        outcome,
        ` It was in the history (${whatWasDone(earlier.entry)}), so there is no Undo.`,
      );
    const ours = event.type
      ? format.sameNumber(entry?.weight, deployment.status.event_weights[event.type])
      : format.sameNumber(entry?.rating, event.rating);
    const undo = () => takeBack(user, { ...entry, title }, line);
    say("good", outcome, " ", earlier.current && ours && linkButton("Undo", undo));
  });
}

/** Workers decide, in the log's order: any other event on the item, before or since, keeps it. */
function takeBack(user, { item, title, ts }, line) {
  const task = async (say) => {
    const undo = { op: "unrate", user, item, ts, if_single: true };
    const { position } = await api.post("events", undo);
    const left = await heldAfter(user, item, position, WAITS);
    if (!left.current) return say("warn", NOT_SHOWN);
    const outcome = await redraw(user, position);
    if (!left.entry) return say("good", " Taken back.", outcome);
    const stands = `The history still says ${whatWasDone(left.entry)}.`;
    say("warn", " Not undone: the user has another event on this item. ", stands);
  };
  enqueue(user, item, ["Undo for ", strong(title ?? item), " as ", strong(user), "."], task, line);
}

/** The item's entry in the history. It is `current` if that includes all that is in the log. */
async function heldNow(user, item) {
  const { position } = deployment.serving ? await api.attempt("position") : {};
  return position ? heldAfter(user, item, position, 1) : { current: false };
}

async function heldAfter(user, item, after, waits) {
  let held;
  do held = await api.attempt("export", { user, after });
  while (held.caught_up === false && deployment.serving && --waits > 0);
  const entry = held.history?.find((each) => each.item === item);
  return { current: held.caught_up === true, entry };
}

/** Draw the user again if they are still on show, and say what changed. */
async function redraw(user, after) {
  const lists = user === place().user && (await showUser({ refresh: true, after }));
  if (!lists) return "";
  const [before, now] = lists;
  const arrived = now.filter((item) => !before.includes(item)).length;
  if (arrived) return ` ${format.counted(arrived, "new item")} in the list.`;
  return JSON.stringify(before) === JSON.stringify(now)
    ? " The list is the same."
    : " The list has changed.";
}
