// Wires the forms and links to the panels, and keeps the live ones up to date.

import * as api from "./api.js";
import { byId, fill, html } from "./dom.js";
import { showOutage, showState, showStatus } from "./health.js";
import { showSimilar, showTrending } from "./items.js";
import { METHODS, go, place } from "./place.js";
import { showRejections } from "./rejections.js";
import { noteIntake, rate, showUser } from "./user.js";

const STATUS_MS = 1000;
const LISTS_MS = 3000;

let locked = false; // the reader wants a key that we lack, so nothing is asked of it
let connected = false;

function showPlace() {
  showUser();
  showSimilar(place().item);
}

async function look() {
  const key = api.key.get();
  const status = await api.get("status").catch((failure) => failure);
  if (key !== api.key.get()) return;
  byId("main").hidden = locked = status.denied === true;
  if (locked) {
    showState("warn", "Locked", []);
    fill(byId("totals"));
    askForKey(status.status === 403 ? status.message : key && "That key is wrong.");
  } else if (status instanceof api.Failure) {
    showOutage(status);
  } else {
    showStatus(status);
    noteIntake(status.accepts_events);
    if (!connected) [showPlace, showTrending, showRejections].forEach((show) => show());
  }
  connected = !(status instanceof api.Failure);
}

function askForKey(problem) {
  byId("key-form").hidden = false;
  byId("key-forget").hidden = !api.key.get();
  fill(byId("key-problem"), problem);
  byId("key").focus();
}

async function keyChanged() {
  byId("key-form").reset();
  byId("key-form").hidden = true;
  connected = false;
  await look();
}

/** The next call waits for the last, so a slow reader gets no pile of requests. */
async function every(milliseconds, task) {
  try {
    if (!locked && !document.hidden) await task();
  } finally {
    setTimeout(every, milliseconds, milliseconds, task);
  }
}

function onSubmit(id, handle) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
}

function lookUp(user) {
  go({ user, method: byId("method").value || METHODS[0] });
  showUser();
}

async function findSimilar(item) {
  go({ item });
  await showSimilar(item);
  byId("item").scrollIntoView({ block: "nearest" });
}

fill(
  byId("method"),
  METHODS.map((method) => html("option", {}, method)),
);

onSubmit("user-form", () => lookUp(byId("user-id").value));
onSubmit("item-form", () => findSimilar(byId("item-id").value));
onSubmit("rate-form", async () => {
  if (await rate(byId("rate-item").value, byId("rating").valueAsNumber)) byId("rate-form").reset();
});
onSubmit("key-form", async () => {
  api.key.set(byId("key").value.trim());
  await keyChanged();
  // Where reading is open, only a route that needs the write key can tell that a key is wrong.
  const answer = locked || (await api.get("rejections").catch((failure) => failure));
  if (answer.status === 401) askForKey("That key is wrong.");
});
byId("key-forget").addEventListener("click", () => {
  api.key.forget();
  location.reload(); // so that nothing the key showed stays in the page
});
byId("key-button").addEventListener("click", () => {
  if (locked || byId("key-form").hidden) askForKey();
  else byId("key-form").hidden = true;
});
byId("method").addEventListener("change", () => lookUp(byId("user-id").value));
addEventListener("popstate", showPlace);

byId("main").addEventListener("click", (event) => {
  const link = event.target.closest("a[data-item], a[data-user]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if ("item" in link.dataset) {
    findSimilar(link.dataset.item);
  } else {
    lookUp(link.dataset.user);
    byId("user-form").scrollIntoView({ block: "nearest" });
  }
});

every(STATUS_MS, look);
every(LISTS_MS, () => connected && Promise.all([showTrending(), showRejections()]));
