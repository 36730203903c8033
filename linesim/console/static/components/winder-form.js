// The slit pattern, which is held in the address, and the buttons that open the winder's sheet and CSV.

import { address, navigate } from "../address.js";
import { buildUrl, sendRequest, useResource } from "../api.js";
import { html } from "../preact.js";

/** By the API's parameter name. `subject` replaces that name in the API's error messages. */
const FIELDS = {
  slit_widths_mm: { label: "Slit widths, mm", subject: "the slit pattern", placeholder: "such as 1200,800" },
  trim_mm: { label: "Left trim, mm", subject: "the trim", placeholder: "0", inputMode: "decimal" },
  roll_length_m: {
    label: "Roll length, m",
    subject: "the roll length",
    placeholder: "whole reel",
    inputMode: "decimal",
  },
};
const PARAMETER_NAMES = new RegExp(Object.keys(FIELDS).join("|"), "g");

/** Return the slit pattern in the address. A trailing comma is dropped, because the next width is being typed. */
export const getSlitPattern = () =>
  Object.fromEntries(Object.keys(FIELDS).map((name) => [name, address.value[name]?.replace(/[,\s]+$/, "")]));

/** Return the resource with the lanes of the slit pattern on the reel at `reelPath`. */
export function useLanes(reelPath) {
  const pattern = getSlitPattern();
  return useResource(pattern.slit_widths_mm ? buildUrl(`${reelPath}/lanes`, pattern) : null);
}

/** Return the `name` of the field that `error` is about, and its `text` without parameter names. */
function describeError({ message }) {
  const text = message.replace(PARAMETER_NAMES, (name) => FIELDS[name].subject);
  return { name: message.match(PARAMETER_NAMES)?.[0] ?? "slit_widths_mm", text: text[0].toUpperCase() + text.slice(1) };
}

function Field({ name, errorText }) {
  const { label, placeholder, inputMode } = FIELDS[name];
  return html`
    <div class="field">
      <label>
        ${label}
        <input name=${name} value=${address.value[name] ?? ""} placeholder=${placeholder} inputmode=${inputMode}
          required=${name === "slit_widths_mm"} aria-invalid=${Boolean(errorText)} aria-describedby="${name}-error"
          onInput=${(event) => navigate({ [name]: event.target.value }, { replace: true })} />
      </label>
      <div id="${name}-error" class="error" aria-live="polite">${errorText}</div>
    </div>`;
}

/** `error` is that of `useLanes`. */
export function WinderForm({ reelPath, error }) {
  const { name: invalidName, text } = error ? describeError(error) : {};

  function openPlan(event) {
    event.preventDefault();
    const pattern = getSlitPattern();
    sendRequest(buildUrl(`${reelPath}/lanes`, pattern)).then(
      () => open(buildUrl(`${reelPath}/${event.submitter.value}`, pattern)),
      () => event.target.querySelector("[aria-invalid=true]")?.focus(),
    );
  }

  return html`
    <form id="winder-form" class="card" autocomplete="off" onSubmit=${openPlan}>
      ${Object.keys(FIELDS).map((name) => html`<${Field} key=${name} name=${name} errorText=${name === invalidName && text} />`)}
      <div class="actions">
        <button class="primary" value="winder.html">Winder sheet</button>
        <button value="winder.csv">Winder CSV</button>
      </div>
    </form>`;
}
