// The user, method and item on show. They live in the URL's fragment, so a link restores them.

export const METHODS = ["blend", "item_cf", "user_cf", "factors", "trending", "popular"];

const given = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const place = () => ({ user: "", item: "", method: METHODS[0], ...given() });
export const hrefWith = (changes) => `#${new URLSearchParams({ ...given(), ...changes })}`;

export function go(changes) {
  const href = hrefWith(changes);
  if (href !== location.hash) history.pushState(null, "", href);
}
