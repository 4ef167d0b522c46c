// Wires the forms and links to the panels, and keeps the live ones up to date.

import * as api from "./api.js";
import { deployment, emptinessCheck, noteStatus } from "./deployment.js";
import { byId, choose, fill, onSubmit } from "./dom.js";
import { showExperiment, watchExperiments } from "./experiments.js";
import * as format from "./format.js";
import { showOutage, showState, showStatus } from "./health.js";
import { showSimilar, showTrending, similarFailed } from "./items.js";
import { askForKey, showKey, watchKey } from "./key.js";
import { ItemPicker } from "./picker.js";
import { go, place, subject } from "./place.js";
import { ask } from "./question.js";
import { watchRatings } from "./rating.js";
import { showRefused, showRejections } from "./rejections.js";
import { chosenSource, methodOptions, showMenus, showRules, watchTrials } from "./trial.js";
import { showControls, showUser, userFailed } from "./user.js";
import { showWeights } from "./weights.js";
import { showWelcome } from "./welcome.js";

const STATUS_MS = 1000;
const LISTS_MS = 3000;

let locked = false; // the reader wants a key that we lack, so nothing is asked of it
let connected = false;
let opened = false; // the panels have been drawn with the key that is in use
let drawnFor = ""; // the `deployment.serving` of the last time that they were

const isBelieved = emptinessCheck();
const picker = new ItemPicker(byId("item-id"), ({ item }) => findSimilar(item));

async function look() {
  const key = api.key.get();
  try {
    const status = await api.get("status");
    if (!connected) await connect();
    if (key !== api.key.get()) return;
    byId("main").hidden = locked = false;
    connected = true;
    noteStatus(status);
    for (const show of [showStatus, showRefused, showWelcome, showWeights]) show(status);
    showControls();
    keepUp();
  } catch (failure) {
    if (!(failure instanceof api.Failure)) throw failure;
    if (key !== api.key.get()) return;
    byId("main").hidden = locked = failure.denied;
    connected = false;
    deployment.serving = "";
    if (!locked) return showOutage(failure);
    showState("warn", "Locked", []);
    fill(byId("totals"));
    const problem = failure.status === 403 ? failure.message : key && "that key is wrong";
    askForKey({ locked, problem: problem && format.sentence(problem) });
  }
}

/** The server may have been upgraded, or given other keys, since it last answered. */
async function connect() {
  [deployment.schema] = await Promise.all([api.schemas(), showKey(), readShelves()]);
  fill(byId("by"), methodOptions("similar", "More like this")).hidden = false;
  showMethods();
}

function showMethods() {
  showMenus();
  choose("by", place().by);
}

/** A shelf that only `shown` events name comes with those, and is absent from an emptied store. */
async function readShelves() {
  const { shelves } = await api.attempt("shelves");
  if (shelves && isBelieved(shelves.length >= deployment.shelves.length))
    deployment.shelves = shelves;
}

async function refreshExperiments() {
  await readShelves();
  await showExperiment();
}

/** Panels keep what they show through an outage, and are drawn again once workers serve. */
function keepUp() {
  const { serving } = deployment;
  if (opened && (!serving || serving === drawnFor)) return;
  if (opened) [showUser, showSimilar, refreshExperiments].forEach(refresh);
  else showPlace();
  [showTrending, showRejections].forEach(refresh);
  [opened, drawnFor] = [true, serving];
}

const refresh = (show) => show({ refresh: true });

async function showPlace() {
  byId("user-id").value = place().user;
  showMethods();
  showRules();
  await Promise.all([showUser(), showItem(), showExperiment()]);
  if (subject()) reveal(subject());
}

async function showItem() {
  const { item } = place();
  picker.set(item ? { item } : null);
  const entry = await showSimilar();
  if (entry && byId("item-id").value === item) picker.set(entry);
}

/** Scroll to a panel, unless its start is in plain sight. */
function reveal(id) {
  const { top } = byId(id).getBoundingClientRect();
  if (top < 0 || top > innerHeight - 320) byId(id).scrollIntoView();
}

function lookUp(user) {
  byId("user-id").value = user;
  go({ ...chosenSource(), user });
  showMenus();
  showUser();
}

async function findSimilar(item) {
  go({ by: byId("by").value, item });
  await showItem();
  reveal("item");
}

/** The next call waits for the last, so a slow reader gets no pile of requests. */
async function every(milliseconds, task) {
  try {
    if (!locked && !document.hidden) await task();
  } finally {
    setTimeout(every, milliseconds, milliseconds, task);
  }
}

watchRatings();
watchTrials(showUser);
watchExperiments();
watchKey(() => {
  opened = false;
  look();
});
onSubmit("user-form", () => opened && lookUp(byId("user-id").value));
onSubmit("item-form", async () => {
  const entry = await picker
    .resolve({ mayCreate: false })
    .catch((failure) => ask(byId("item-form"), format.sentence(failure.message), []));
  if (entry) findSimilar(entry.item);
});
byId("user-id").addEventListener("input", () => opened && showControls());
byId("method").addEventListener("change", () => lookUp(byId("user-id").value));
byId("by").addEventListener("change", () => findSimilar(place().item));
addEventListener("popstate", () => opened && showPlace());

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-item], a[data-user], [data-skip]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if ("skip" in link.dataset) {
    byId(link.dataset.skip).focus({ preventScroll: true });
    reveal(link.dataset.skip);
  } else if ("item" in link.dataset) {
    findSimilar(link.dataset.item);
  } else {
    lookUp(link.dataset.user);
    reveal("user");
  }
});

every(STATUS_MS, look);
every(LISTS_MS, () => {
  const retry = deployment.serving
    ? [userFailed() && showUser, similarFailed() && showSimilar]
    : [];
  return (
    connected &&
    Promise.all(
      [showTrending, showRejections, refreshExperiments, ...retry].filter(Boolean).map(refresh),
    )
  );
});
