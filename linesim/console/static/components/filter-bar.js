// The filters of Browse. Each is a parameter of the address, under its name in the API.

import { address, navigate } from "../address.js";
import { classes } from "../classes.js";
import { formatReel, formatTime } from "../format.js";
import { html, useId, useLayoutEffect, useState } from "../preact.js";
import { ACROSS_KEYS, getAlongKeys, NO_WINDOW } from "./map-window.js";

export const SIZE_KEYS = ["min_size_mm", "max_size_mm"];
export const CONFIDENCE_KEYS = ["min_confidence", "max_confidence"];

const ALL_RUNS = "*";
const IGNORED_OPTIONS = [
  ["", "Show"],
  ["false", "Hide"],
  ["true", "Only"],
];

/** Apply `changes` and return to the first page. The address names `run`, so that it can be shared. */
const applyFilters = (run, changes) => navigate({ run, ...changes, cursors: null });

function Choice({ label, value, options, onChange, disabled }) {
  const id = useId();
  const isListed = options.some(([option]) => option === value);
  return html`
    <div class="filter">
      <label for=${id}>${label}</label>
      <select id=${id} value=${value} disabled=${disabled} onChange=${({ target }) => onChange(target.value)}>
        ${(isListed ? options : [...options, [value, value]]).map(
          ([option, text]) => html`<option key=${option} value=${option}>${text}</option>`,
        )}
      </select>
    </div>`;
}

/** A field for the parameter `name`, multiplied by `scale`. What is typed is applied on Enter or on leaving it. */
function Bound({ run, name, scale = 1, ...attributes }) {
  const parameter = address.value[name];
  const stored = parameter ? `${+(parameter * scale).toPrecision(12)}` : "";
  const [text, setText] = useState(stored);
  useLayoutEffect(() => setText(stored), [stored]);
  function applyText({ target }) {
    if (target.reportValidity()) applyFilters(run, { [name]: target.value && +(target.value / scale).toPrecision(12) });
  }
  return html`
    <input type="number" step="any" min="0" value=${text} ...${attributes}
      onInput=${({ target }) => setText(target.value)} onChange=${applyText} />`;
}

function Range({ label, keys, ...shared }) {
  const [from, to] = keys.map((key) => parseFloat(address.value[key]));
  const renderBound = (end, index) => html`
    <${Bound} key=${keys[index]} name=${keys[index]} placeholder=${end} aria-label="${label}, ${end}" ...${shared} />`;
  return html`
    <div class="filter">
      <small>${label}</small>
      <span>${["from", "to"].map(renderBound)}</span>
      ${from > to && html`<small class="error" role="alert">Put the lower value first.</small>`}
    </div>`;
}

/** `runs` are the records of /api/runs. `run` and `reel` are those that are shown, if not all are. */
export function FilterBar({ runs, run, reel, children }) {
  const { class: classNames, ignored = "" } = address.value;
  const reels = runs.find((record) => record.run === run)?.reels ?? [];
  const runOptions = runs.map((record) => [record.run, `${formatTime(record.started)} · ${record.run}`]);
  const selectRun = (id) =>
    navigate({ ...NO_WINDOW, reel: null, run: id === ALL_RUNS ? null : id, all_runs: id === ALL_RUNS || null });
  return html`
    <div class="card filter-bar" role="search">
      <${Choice} label="Run" value=${run ?? ALL_RUNS} onChange=${selectRun}
        options=${[...runOptions, [ALL_RUNS, "All runs"]]} />
      <${Choice} label="Reel" value=${reel ?? ""} disabled=${!run}
        onChange=${(number) => applyFilters(run, { ...NO_WINDOW, reel: number })}
        options=${[["", "All"], ...reels.map((record) => [`${record.reel}`, formatReel(record)])]} />
      <${Choice} label="Class" value=${classNames.join(", ")} onChange=${(name) => applyFilters(run, { class: name })}
        options=${[["", "All"], ...classes.value.map(({ name }) => [name, name])]} />
      <${Choice} label="Ignored" value=${ignored} options=${IGNORED_OPTIONS}
        onChange=${(value) => applyFilters(run, { ignored: value })} />
      <${Range} run=${run} label=${reel ? "Meters into the reel" : "Run meters"} keys=${getAlongKeys(reel)} />
      <${Range} run=${run} label="Across, mm" keys=${ACROSS_KEYS} />
      <${Range} run=${run} label="Size, mm" keys=${SIZE_KEYS} />
      <${Range} run=${run} label="Confidence, %" keys=${CONFIDENCE_KEYS} scale=${100} max="100" />
      <div class="filter-actions">${children}</div>
    </div>`;
}
