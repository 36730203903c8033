// The alarms that no operator has acknowledged, and the history of the others.

import { buildHref } from "../address.js";
import { buildUrl, sendJson, useResource } from "../api.js";
import { formatCount, formatNumber, formatRange, formatTime } from "../format.js";
import { html, useRef, useState } from "../preact.js";
import { status } from "../stream.js";

const REFRESH_INTERVAL_MS = 1000;
const MIN_MARGIN_M = 10;

/** Return the address of the map around the start of `alarm`. */
function buildMapHref({ run, reel, reel_from_m, reel_to_m }) {
  const marginM = Math.max(MIN_MARGIN_M, (reel_to_m - reel_from_m) / 4);
  const [from, to] = [Math.max(0, Math.floor(reel_from_m - marginM)), Math.ceil(reel_to_m + marginM)];
  return buildHref({ view: "browse", run, reel, from_reel_m: from, to_reel_m: to });
}

function AlarmRow({ alarm, onAcknowledge, onFollow }) {
  const details = [
    formatTime(alarm.raised),
    alarm.occurrence_count > 1 && `${formatNumber(alarm.occurrence_count)} times`,
    alarm.run !== status.value?.run && `run ${alarm.run}`,
  ];
  return html`
    <li>
      <div>
        <b>${alarm.description}</b> ${alarm.active && html`<span class="error">Active</span>`}
        <small>${details.filter(Boolean).join(" · ")}</small>
      </div>
      <a class="button" href=${buildMapHref(alarm)} onClick=${onFollow}>
        Reel ${alarm.reel}, ${formatRange({ from_m: alarm.reel_from_m, to_m: alarm.reel_to_m })}
      </a>
      ${
        alarm.acknowledged
          ? html`<small>Acknowledged ${formatTime(alarm.acknowledged)}</small>`
          : html`<button onClick=${(event) => onAcknowledge(event, [alarm])}>Acknowledge</button>`
      }
    </li>`;
}

/** Lists the oldest first, so that a new alarm does not move the buttons under the pointer. */
function AlarmList({ onFollow }) {
  const [showsHistory, setShowsHistory] = useState(false);
  const [message, setMessage] = useState();
  const heading = useRef();
  const url = buildUrl("alarms", { acknowledged: showsHistory });
  const { data, error } = useResource(url, { intervalMs: REFRESH_INTERVAL_MS });
  const alarms = (showsHistory ? data?.alarms : data?.alarms.toReversed()) ?? [];

  function acknowledgeAlarms(event, selected) {
    if (event.detail > 1) return; // the second click of a double-click may hit the next alarm
    heading.current.focus(); // the button is about to be removed
    sendJson("POST", "alarms/acknowledge", { ids: selected.map(({ id }) => id) }).then(
      () => setMessage(),
      (failure) => setMessage(`Not acknowledged: ${failure.message}`),
    );
  }
  return html`
    <h2 ref=${heading} tabindex="-1">
      Alarms
      <label>
        <input type="checkbox" checked=${showsHistory} onChange=${() => setShowsHistory(!showsHistory)} /> History
      </label>
      ${
        !showsHistory &&
        alarms.length > 1 &&
        html`<button onClick=${(event) => acknowledgeAlarms(event, alarms)}>Acknowledge these ${alarms.length}</button>`
      }
    </h2>
    <ul>
      ${alarms.map(
        (alarm) =>
          html`<${AlarmRow} key=${alarm.id} alarm=${alarm} onAcknowledge=${acknowledgeAlarms} onFollow=${onFollow} />`,
      )}
    </ul>
    ${data?.total === 0 && html`<p>${showsHistory ? "No alarm has been acknowledged." : "No alarm to acknowledge."}</p>`}
    ${data?.total > alarms.length && html`<p>The newest ${alarms.length} of ${formatNumber(data.total)} are shown.</p>`}
    <output class="error">${message ?? error?.message}</output>`;
}

export function Alarms() {
  const [isOpen, setIsOpen] = useState(false);
  const panel = useRef();
  const { alarm_count: count, latest_alarm: description } = status.value ?? {};
  return html`
    <button id="alarm-button" class=${count ? "raised" : ""} popovertarget="alarms">
      ${count ? html`<b>${formatCount(count, "alarm")}</b> ${count > 1 && "latest: "}${description}` : "Alarms"}
    </button>
    <section id="alarms" class="card" popover="auto" ref=${panel} onToggle=${(event) => setIsOpen(event.newState === "open")}>
      ${isOpen && html`<${AlarmList} onFollow=${() => panel.current.hidePopover()} />`}
    </section>`;
}
