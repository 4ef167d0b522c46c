// The reader's HTTP API. Paths are relative, so the console also works under a proxy's prefix.

const STORED_KEY = "freshrec-key";
const TIMEOUT_MS = 15_000;
const QUERY_LENGTH = 4000; // proxies refuse a URL of twice that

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
    this.outage = status === 0 || status >= 500;
  }
}

/** `query` is an object or its entries. An array repeats a parameter; `undefined` leaves it out. */
export function urlOf(path, query) {
  const pairs = (Array.isArray(query) ? query : Object.entries(query)).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => [name, value]),
  );
  return `v1/${path}?${new URLSearchParams(pairs)}`;
}

export const get = (path, query = {}, withKey = key.get()) =>
  request(urlOf(path, query), {}, withKey);

export const post = (path, body) =>
  request(`v1/${path}`, { method: "POST", body: JSON.stringify(body) }, key.get());

/** The answer, or in its place the `Failure`. */
export const attempt = (...asked) => get(...asked).catch((failure) => failure);

async function request(url, options, withKey) {
  const response = await fetch(url, {
    ...options,
    headers: withKey ? { authorization: `Bearer ${withKey}` } : {},
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new Failure(0, "the reader does not answer");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const problem = answer?.rejected?.[0]?.detail ?? answer?.error;
  throw new Failure(response.status, problem ?? `the server answered ${response.status}`);
}

/** A function that gives the schema of a route's parameter, or `{}` if it has no such one. */
export async function schemas() {
  const { paths } = await request("openapi.json", {});
  return (path, name) =>
    paths[`/v1/${path}`].get.parameters.find((each) => each.name === name)?.schema ?? {};
}

/** What the catalogue holds of these ids, as a Map that lacks the unknown ones. */
export async function catalogue(ids) {
  const parts = [];
  let length = Infinity;
  for (const item of new Set(ids)) {
    const more = `&${new URLSearchParams({ item })}`.length;
    if ((length += more) > QUERY_LENGTH) [parts[parts.length], length] = [[], more];
    parts.at(-1).push(item);
  }
  const answers = await Promise.all(parts.map((item) => get("items", { item })));
  return new Map(answers.flatMap(({ items }) => items).map((entry) => [entry.item, entry]));
}
