// Trying a method, a shelf or rules for a user. Lists are only read: no `shown` event is sent.

import { deployment } from "./deployment.js";
import { byId, choose, html, onSubmit, option, update } from "./dom.js";
import { labelOf } from "./names.js";
import { go, place } from "./place.js";

const SHELF = "shelf:"; // in front of a shelf's name, in the menu of methods

/** The path and the parameters of the list that the page's address describes. */
export function listRequest() {
  const { user, method, shelf, variant, filter, more = "" } = place();
  const own = shelf ? { user, variant, filter } : { user, method, filter };
  const lines = more.split("\n").filter((line) => line.trim());
  const pairs = lines.map((line) => line.match(/^([^=]*)=?(.*)/s).slice(1));
  return [
    shelf ? `shelves/${encodeURIComponent(shelf)}` : "recommendations",
    [
      ...Object.entries(own).filter(([, value]) => value),
      ...pairs.map((pair) => pair.map((part) => part.trim())),
    ],
  ];
}

/** Whether the rules that are being tried speak of this attribute. */
export function isInRules(attribute) {
  const { filter = "", more = "" } = place();
  return `${filter} ${more}`.includes(attribute);
}

/** The menu's choice, as changes to the address. */
export function chosenSource() {
  const { value } = byId("method");
  const shelf = value.startsWith(SHELF) ? value.slice(SHELF.length) : "";
  return { method: shelf ? "" : value, shelf, variant: shelf === place().shelf && place().variant };
}

/** A route's methods. The default has an empty value, and so stays out of links. */
export function methodOptions(path, defaultLabel) {
  const { enum: names = [], default: usual } = deployment.schema(path, "method");
  const others = names.filter((name) => name !== usual);
  return [option("", defaultLabel ?? labelOf(usual)), others.map((n) => option(n, labelOf(n)))];
}

export function showMenus() {
  const { method, shelf, variant } = place();
  const served = deployment.shelves.filter((each) => each.served);
  const shelves = served.map((each) => option(SHELF + each.shelf, each.shelf));
  update(
    byId("method"),
    methodOptions("recommendations"),
    shelves.length > 0 && html("optgroup", { label: "Shelves" }, shelves),
  );
  choose("method", shelf ? SHELF + shelf : method);
  const { variants = [] } = served.find((each) => each.shelf === shelf) ?? {};
  update(
    byId("variant"),
    option("", "Own variant"),
    variants.map((name) => option(name)),
  );
  byId("variant").hidden = !variants.length;
  choose("variant", variant);
}

export function showRules() {
  const { filter = "", more = "" } = place();
  [byId("filter").value, byId("more").value] = [filter, more];
  if (more) byId("more-rules").open = true;
}

export function watchTrials(changed) {
  const apply = () => {
    const [filter, more, variant] = ["filter", "more", "variant"].map((id) => byId(id).value);
    go({ filter: filter.trim(), more: more.trim(), variant });
    changed();
  };
  onSubmit("trial-form", apply);
  byId("variant").addEventListener("change", apply);
}
