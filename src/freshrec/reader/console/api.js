// The reader's HTTP API. Paths are relative, so the console also works under a proxy's prefix.

const STORED_KEY = "freshrec-key";
const TIMEOUT_MS = 15_000;

export const key = {
  get: () => sessionStorage.getItem(STORED_KEY),
  set: (value) => sessionStorage.setItem(STORED_KEY, value),
  forget: () => sessionStorage.removeItem(STORED_KEY),
};

export class Failure extends Error {
  /** `status` is 0 when there was no answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
    this.denied = status === 401 || status === 403;
  }
}

export const get = (path, query = {}) => request(path, query, {});
export const post = (path, body) =>
  request(path, {}, { method: "POST", body: JSON.stringify(body) });

async function request(path, query, options) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  const response = await fetch(`v1/${path}?${new URLSearchParams(given)}`, {
    ...options,
    headers: key.get() ? { authorization: `Bearer ${key.get()}` } : {},
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new Failure(0, "the reader does not answer");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const problem = answer?.rejected?.[0]?.detail ?? answer?.error;
  throw new Failure(response.status, problem ?? `the server answered ${response.status}`);
}

const titles = new Map();

export function rememberTitles(entries) {
  for (const { item, title } of entries) titles.set(item, title);
}

/** An item as `{item, title}`, with its title if an answer has shown one. */
export const titled = (item) => ({ item, title: titles.get(item) });

/** Ranking is the one route that gives the titles of chosen items to the read key. */
export async function fetchTitles(ids) {
  const items = [...new Set(ids)].filter((id) => !titles.has(id));
  if (items.length) rememberTitles((await post("rank", { items })).items);
}
