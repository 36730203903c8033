// The state of the page, which is held in its address: `#browse?run=1f2e&reel=2&defect=1f2e-80-5`.

import { signal } from "./preact.js";

const DEFAULT_VIEW = "live";

function readAddress() {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)/);
  const parameters = new URLSearchParams(query);
  return { ...Object.fromEntries(parameters), class: parameters.getAll("class"), view: view || DEFAULT_VIEW };
}

/** The `view` and its parameters. Each is a string, except that `class` is a list of strings. */
export const address = signal(readAddress());

/** Return `parameters` as a query string. An array repeats its key, and an empty value is omitted. */
export function encodeQuery(parameters) {
  const pairs = Object.entries(parameters).flatMap(([key, value]) => [value].flat().map((item) => [key, item]));
  return new URLSearchParams(pairs.filter(([, value]) => (value ?? "") !== "")).toString();
}

/** Return the `href` of `state`, which has a `view` and its parameters. */
export function buildHref({ view, ...parameters }) {
  const query = encodeQuery(parameters);
  return query ? `#${view}?${query}` : `#${view}`;
}

/** Apply `changes` to the address. With `replace`, Back skips the previous state. */
export function navigate(changes, { replace = false } = {}) {
  const href = buildHref({ ...address.peek(), ...changes });
  if (href === location.hash) return;
  history[replace ? "replaceState" : "pushState"](null, "", href);
  address.value = readAddress();
}

addEventListener("hashchange", () => {
  address.value = readAddress();
});
