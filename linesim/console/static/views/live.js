// The Live view: the current run's indicators, web, defect map and newest defects, and the controls.

import { address, navigate } from "../address.js";
import { Controls } from "../components/controls.js";
import { Indicators } from "../components/indicators.js";
import { DefectMap, NO_WINDOW } from "../components/map.js";
import { NewestDefects } from "../components/newest.js";
import { Preview } from "../components/preview.js";
import { isLive } from "../line-state.js";
import { planted } from "../planted.js";
import { computed, html } from "../preact.js";
import { status } from "../stream.js";

const SPAN_TITLES = { 200: "last 200 m", 1000: "last 1 km", 5000: "last 5 km", reel: "this reel" };
const DEFAULT_SPAN = "1000";

// The view depends on these and not on `status`, so that it is not rendered twice a second.
const hasStatus = computed(() => Boolean(status.value));
const hasLine = computed(() => status.value?.services.length > 0);
const takesCommands = computed(() => status.value?.takes_commands);
const currentRun = computed(() => status.value?.run);
const currentReel = computed(() => status.value?.reel);

function MapCard({ run }) {
  const span = Object.hasOwn(SPAN_TITLES, address.value.span) ? address.value.span : DEFAULT_SPAN;
  const range = span === "reel" ? { reel: currentReel.value } : { lastM: Number(span) };
  const selectSpan = (event) => navigate({ ...NO_WINDOW, span: event.target.value });
  return html`
    <section class="card" id="map-card">
      <${DefectMap} run=${run} ...${range} canPause highlightedIds=${[planted.value?.defectId].filter(Boolean)}>
        <h2>Defect map</h2>
        <select aria-label="Length of the map" value=${span} onChange=${selectSpan}>
          ${Object.entries(SPAN_TITLES).map(([value, title]) => html`<option value=${value}>${title}</option>`)}
        </select>
      <//>
    </section>`;
}

const PreviewCard = () => html`
  <section class="card ${isLive.value ? "" : "stale"}" id="web-card">
    <h2>Web <small>${isLive.value ? "shortened, with defects enlarged" : "not live"}</small></h2>
    <${Preview} />
  </section>`;

export function LiveView() {
  const run = currentRun.value;
  return html`
    <main id="live">
      ${hasStatus.value && html`<${Indicators} />`}
      ${hasLine.value && html`<${PreviewCard} />`}
      ${run && html`<${MapCard} run=${run} />`}
      ${run && html`<${NewestDefects} key=${run} run=${run} />`}
      ${takesCommands.value && html`<${Controls} />`}
    </main>`;
}
