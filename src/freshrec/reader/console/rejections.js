// The messages that workers set aside.

import * as api from "./api.js";
import { blank, byId, failed, fill, html, pill, showSome, table, text } from "./dom.js";
import * as format from "./format.js";

const FIRST_ROWS = 5;
const COLUMNS = {
  Time: ({ time }) => format.moment(time),
  Reason: ({ reason }) => pill("bad", reason),
  Source: ({ topic, partition, offset }) => `${topic}[${partition}] at ${offset}`,
  Message: ({ detail, message }) => [text(detail), html("code", {}, text(message))],
};

let shown;
let deniedKey;

export async function showRejections() {
  const [panel, key] = [byId("rejections"), api.key.get()];
  if (key === deniedKey) return;
  try {
    const { rejections } = await api.get("rejections");
    deniedKey = undefined;
    if (shown === (shown = JSON.stringify(rejections))) return;
    const count = Math.max(FIRST_ROWS, panel.querySelectorAll("tbody tr").length);
    if (rejections.length) showSome(panel, rejections, count, (rows) => table(COLUMNS, rows));
    else fill(panel, blank("No message has been rejected."));
  } catch (failure) {
    shown = undefined;
    if (failure.denied) deniedKey = key;
    fill(panel, failed(failure));
  }
}
