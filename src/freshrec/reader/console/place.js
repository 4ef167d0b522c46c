// What is on show. It lives in the URL's fragment, so a link restores it.

const given = () => [...new URLSearchParams(location.hash.slice(1))];

/**
 * `method` ranks for the user and `by` for the item. Without one, the server chooses.
 * `shelf`, `variant`, `filter` and `more` shape the user's list, and `experiment` and `goal` choose a report.
 */
export const place = () => ({ user: "", item: "", ...Object.fromEntries(given()) });

export const href = (parts) => `#${new URLSearchParams(parts)}`;

const PANELS = new Map(Object.entries({ user: "user", item: "item", experiment: "experiments" }));

/** The id of the panel whose user, item or experiment was chosen last. */
export const subject = () => PANELS.get(given().findLast(([name]) => PANELS.has(name))?.[0]);

export function go(changes) {
  const kept = given().filter(([name]) => !(name in changes));
  const target = href([...kept, ...Object.entries(changes).filter(([, value]) => value)]);
  if (target !== location.hash) history.pushState(null, "", target);
}
