// The commands of a running line: speed, start and stop, planting a defect, and a reel change.

import { address, buildHref } from "../address.js";
import { buildUrl, useResource } from "../api.js";
import { formatNumber } from "../format.js";
import { isLive } from "../line-state.js";
import { planted } from "../planted.js";
import { computed, html, useRef, useState } from "../preact.js";
import { status } from "../stream.js";
import { CommandForm, formatCommandPosition } from "./command-form.js";

const MIN_SIZE_MM = 0.1;
const IDENTIFIER_ATTRIBUTES = {
  maxlength: 60,
  autocomplete: "off",
  pattern: "[^\\x00-\\x1f\\x7f]*",
  "data-rule": "An ID cannot contain a tab or another control character.",
};

const currentSpeedText = computed(() => (isLive.value ? formatNumber(status.value.speed_m_s, 1) : ""));

/** The current speed is the field's placeholder, so that an update never replaces typed text. */
function SpeedControls({ maxSpeed }) {
  const input = useRef();
  function finishSpeedChange(response, { speed_m_s }) {
    input.current.value = "";
    return `${formatNumber(speed_m_s, 3)} m/s from ${formatCommandPosition(response)}`;
  }
  const describeMotion = (response, _values, action) =>
    `${action === "start" ? "Started" : "Stopped"} at ${formatCommandPosition(response)}`;
  return html`
    <${CommandForm} id="speed-form" action="speed" onSuccess=${finishSpeedChange}>
      <label>
        Speed, m/s
        <input name="speed_m_s" type="number" min="0" max=${maxSpeed} step="any" required
          ref=${input} placeholder=${currentSpeedText.value}
          data-rule="Enter a speed from 0 to ${formatNumber(maxSpeed, 3)} m/s." />
      </label>
      <button>Set</button>
    <//>
    <${CommandForm} id="motion-form" onSuccess=${describeMotion}>
      <button data-action="start">Start</button>
      <button data-action="stop">Stop</button>
    <//>`;
}

function PlantResult() {
  if (!planted.value) return null;
  const { kind, defectId } = planted.value;
  const text = `Planted ${kind} at ${formatCommandPosition(planted.value)}: `;
  if (defectId) return html`${text}<a href=${buildHref({ ...address.value, defect: defectId })}>detected</a>`;
  if (defectId === null) return html`${text}<span class="warning">not detected</span>`;
  return `${text}${status.value.speed_m_s ? "waiting for its detection" : "waiting for the web to move"}`;
}

function PlantForm({ maxSize }) {
  const kinds = useResource(buildUrl("line/kinds")).data ?? [];
  function recordPlant(response, { kind }) {
    planted.value = { ...response, kind };
  }
  return html`
    <${CommandForm} id="plant-form" action="plant" onSuccess=${recordPlant} note=${html`<${PlantResult} />`}>
      <label>
        Defect
        <select name="kind" required data-rule="Choose a defect.">
          ${kinds.map((kind) => html`<option key=${kind}>${kind}</option>`)}
        </select>
      </label>
      <label>
        Size, mm
        <input name="size_mm" type="number" min=${MIN_SIZE_MM} max=${maxSize} step="any" placeholder="auto"
          data-rule="Enter a size from ${MIN_SIZE_MM} to ${formatNumber(maxSize, 3)} mm, or none." />
      </label>
      <button>Plant</button>
    <//>`;
}

/** The values are JSON, because the empty name selects the line's settings and is not "unchanged". */
function RecipeField() {
  const names = useResource(buildUrl("line/recipes")).data ?? [];
  const options = ["", ...names].map(
    (name) => html`<option value=${JSON.stringify(name)}>${name || "(none)"}</option>`,
  );
  return (
    names.length > 0 &&
    html`<label>Recipe <select name="recipe" data-json><option value="">(unchanged)</option>${options}</select></label>`
  );
}

/** A reel change cannot be undone, so it is confirmed in a dialog, which closes after one change. */
function ReelControl() {
  const [message, setMessage] = useState();
  const dialog = useRef();
  function finishChange(response) {
    dialog.current.close();
    dialog.current.querySelector("form").reset();
    setMessage(`Reel ${response.reel} started`);
  }
  return html`
    <div class="command">
      <div class="toolbar"><button onClick=${() => dialog.current.showModal()}>Change reel…</button></div>
      <output>${message}</output>
    </div>
    <dialog id="reel-dialog" ref=${dialog} aria-label="Change reel">
      <h2>End this reel and start the next</h2>
      <${CommandForm} id="reel-form" action="reel" onSuccess=${finishChange}>
        <label>Next reel ID <input name="reel_id" placeholder="none" ...${IDENTIFIER_ATTRIBUTES} /></label>
        <label>Order ID <input name="order_id" placeholder="unchanged" ...${IDENTIFIER_ATTRIBUTES} /></label>
        <${RecipeField} />
        <button class="primary" onClick=${(event) => event.detail > 1 && event.preventDefault()}>Change reel</button>
        <button type="button" onClick=${() => dialog.current.close()}>Cancel</button>
      <//>
    </dialog>`;
}

export function Controls() {
  const limits = useResource(buildUrl("line/limits")).data;
  return html`
    <section class="card ${isLive.value ? "" : "stale"}" id="controls" aria-label="Controls">
      ${limits?.max_speed_m_s && html`<${SpeedControls} maxSpeed=${limits.max_speed_m_s} />`}
      ${limits?.max_size_mm && html`<${PlantForm} maxSize=${limits.max_size_mm} />`}
      <${ReelControl} />
    </section>`;
}
