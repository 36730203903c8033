// The view library. `html` inserts strings as text, so they cannot inject markup.

import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";

export * from "./vendor/hooks.js";
export { Fragment, render } from "./vendor/preact.js";
export { batch, computed, effect, signal } from "./vendor/signals.js";
export const html = htm.bind(h);
