// The figures of the current run, and the health of its services.

import { formatLength, formatNumber, formatPercent, formatReel } from "../format.js";
import { isLive } from "../line-state.js";
import { html } from "../preact.js";
import { staleSince, status } from "../stream.js";

const BUSY_WARNING_RATIO = 0.85;
const NO_VALUE = "–";

const Indicator = ({ id, title, value, caption, severity }) => html`
  <div class="card indicator" id=${id}>
    <small>${title}</small><b class=${severity}>${value}</b><small>${caption}</small>
  </div>`;

function Coverage({ inspected_m, gaps_m }) {
  return html`<${Indicator}
    id="inspected"
    title="Inspected in this run"
    value=${inspected_m + gaps_m ? formatPercent(inspected_m / (inspected_m + gaps_m)) : NO_VALUE}
    caption=${gaps_m ? `${formatLength(gaps_m)} of gaps` : "no gap"}
    severity=${gaps_m ? "warning" : ""} />`;
}

function Latency({ speed_m_s, tagged_p50_ms: p50, tagged_p99_ms: p99 }) {
  const distance = speed_m_s ? `, ${formatNumber((p99 * speed_m_s) / 1000, 2)} m of web` : "";
  return html`<${Indicator}
    id="latency"
    title="Tagging latency, p99"
    value=${p99 === null ? NO_VALUE : `${formatNumber(p99)} ms`}
    caption=${p99 !== null && `median ${formatNumber(p50)} ms${distance}`} />`;
}

function Recall({ recall, clean_flagged = null, false_alarms_per_km }) {
  const caption =
    clean_flagged === null
      ? false_alarms_per_km !== null && `${formatNumber(false_alarms_per_km, 1)} false alarms per km`
      : `${formatPercent(clean_flagged)} of clean images flagged`;
  const value = recall === null ? NO_VALUE : formatPercent(recall);
  return html`<${Indicator} id="recall" title="Recall" value=${value} caption=${caption} />`;
}

/** Return the text and the severity of a service's health. It is green only while the line is live. */
function describeHealth({ up, busy_share, trouble }) {
  if (status.value.ended) return ["ended", "muted"];
  if (staleSince.value) return ["unknown", "muted"];
  if (!up || trouble) return [up ? "failing" : "down", "error"];
  if (!isLive.value) return ["waiting", "muted"];
  return [`${formatNumber(100 * busy_share)}% busy`, busy_share > BUSY_WARNING_RATIO ? "warning" : "success"];
}

function ServiceRow({ service }) {
  const [text, severity] = describeHealth(service);
  const busyPercent = isLive.value ? 100 * service.busy_share : 0;
  return html`
    <span><i class="dot ${severity}" />${service.name}</span>
    <div class="meter ${severity}"><div style=${{ width: `${busyPercent}%` }} /></div>
    <small>${text}</small>
    ${service.trouble && html`<p class="error">${service.trouble}</p>`}`;
}

const RunIndicators = ({ record }) => html`
  <${Indicator}
    id="speed"
    title="Speed"
    value=${record.live ? `${formatNumber(record.speed_m_s, 1)} m/s` : NO_VALUE}
    caption=${record.live && `${formatNumber(60 * record.speed_m_s)} m/min`} />
  <${Indicator}
    id="position"
    title="Reel ${formatReel(record)}"
    value="${formatNumber(record.reel_md_m)} m"
    caption="${formatNumber(record.position_m)} run meters in run ${record.run}" />
  <${Coverage} ...${record} />
  <${Latency} ...${record} />
  ${record.truth && html`<${Recall} ...${record.truth} />`}`;

export function Indicators() {
  const record = status.value;
  const rows = record.services.map((service) => html`<${ServiceRow} key=${service.name} service=${service} />`);
  return html`
    <section id="indicators" class=${staleSince.value ? "stale" : ""}>
      ${record.run && html`<${RunIndicators} record=${record} />`}
      ${rows.length > 0 && html`<div class="card" id="services">${rows}</div>`}
    </section>`;
}
