// The Reels view: a reel's grade and its reason, its map and worst defects, and its reports.

import { address, buildHref, navigate } from "../address.js";
import { buildReelPath, buildUrl, useResource } from "../api.js";
import { DefectMap } from "../components/map.js";
import { Tiles } from "../components/tiles.js";
import { getSlitPattern, useLanes, WinderForm } from "../components/winder-form.js";
import { formatCount, formatLength, formatNumber, formatPercent, formatReel, formatTime } from "../format.js";
import { html, useEffect } from "../preact.js";

const LIVE_INTERVAL_MS = 2000;
const IDLE_INTERVAL_MS = 10_000;
const REJECT_GRADE = "reject";

/** Keeps the slit pattern and the class filter. The map's window belongs to the previous reel. */
function selectReel(run, reel) {
  location.hash = buildHref({ view: "reels", run, reel, class: address.value.class, ...getSlitPattern() });
}

function ReelSelector({ runs, runRecord, reel }) {
  return html`
    <label>
      Run
      <select name="run" value=${runRecord?.run ?? ""} onChange=${(event) => selectReel(event.target.value)}>
        ${runs.map(({ run, started }) => html`<option key=${run} value=${run}>${formatTime(started)} · ${run}</option>`)}
      </select>
    </label>
    <label>
      Reel
      <select name="reel" value=${reel ?? ""} onChange=${(event) => selectReel(runRecord.run, event.target.value)}>
        ${runRecord?.reels.toReversed().map((record) => html`<option key=${record.reel} value=${record.reel}>${formatReel(record)}</option>`)}
      </select>
    </label>`;
}

function listTotals(report) {
  const missedLength = formatLength(report.degraded_share * report.length_m);
  // `grade_reason` then has the same share, with the digits that its limit requires.
  const isShareInReason = report.limit?.min_inspected_share !== undefined && !report.degraded_share;
  return [
    formatLength(report.length_m),
    !isShareInReason && `${formatPercent(report.inspected_share)} inspected`,
    report.degraded_share > 0 && `defects may have been missed on ${missedLength}`,
    report.pruned ? "defect count unknown" : formatCount(report.defects, "defect"),
    report.per_1000_m2 !== null && `${formatNumber(report.per_1000_m2, 1)} per 1,000 m²`,
    `wound from ${formatTime(report.started)}`,
  ].filter(Boolean);
}

function Grade({ report }) {
  const { grade, grade_reason: reason, finished } = report;
  const [title, severity] = !grade
    ? ["No grade", "warning"]
    : grade === REJECT_GRADE
      ? ["Rejected", "error"]
      : [`Grade ${grade}`];
  return html`
    <h1 id="reel-grade" class=${severity}>${title}${!finished && html` <small>so far</small>`}</h1>
    <div>
      <p id="reel-reason">Reason: ${reason}</p>
      <p id="reel-totals">${listTotals(report).join(" · ")}</p>
    </div>`;
}

function Reel({ run, reel, intervalMs }) {
  const reelPath = buildReelPath(run, reel);
  const { data: report, error } = useResource(buildUrl(reelPath, { with_map: false }), { intervalMs });
  const lanes = useLanes(reelPath);
  return html`
    <section class="card summary" aria-label="Grade">
      ${report && html`<${Grade} report=${report} />`}
      ${error && html`<p class="error" role="alert">${report ? "These figures are out of date" : `Reel ${reel} could not be loaded`}: ${error.message}</p>`}
      ${!report && !error && html`<p>Loading reel ${reel}…</p>`}
      ${
        report &&
        html`
          <div class="actions">
            <a class="button primary" href=${buildUrl(`${reelPath}/report.html`)} target="_blank">Printable report</a>
            <a class="button" href=${buildUrl(`${reelPath}/defects.csv`)} download>Defects CSV</a>
          </div>`
      }
    </section>
    ${
      (report || !error) &&
      html`
        <${WinderForm} reelPath=${reelPath} error=${lanes.error} />
        <section class="card reel-map"><${DefectMap} run=${run} reel=${reel} lanesMm=${lanes.data?.bounds_mm} /></section>`
    }
    ${
      report?.worst.length > 0 &&
      html`
        <section id="worst">
          <h2>Worst defects <small>the largest of each class</small></h2>
          <${Tiles} defects=${report.worst} reel=${reel} />
        </section>`
    }`;
}

export function ReelsView() {
  const { data: runs, error } = useResource(buildUrl("runs"), { intervalMs: LIVE_INTERVAL_MS });
  const run = address.value.run ?? runs?.[0]?.run;
  const runRecord = runs?.find((record) => record.run === run);
  const reel = address.value.reel ?? runRecord?.reels.length.toString();

  // Stores the defaults, so that a new reel or run does not replace the one that is being read.
  useEffect(() => {
    if (reel) navigate({ run, reel }, { replace: true });
  }, [run, reel, address.value.run, address.value.reel]);

  const intervalMs = runRecord?.ended ? IDLE_INTERVAL_MS : LIVE_INTERVAL_MS;
  const emptyText = runs?.length ? `The archive has no run ${run}.` : "The archive has no run yet.";
  return html`
    <main id="reels">
      <div class="toolbar"><${ReelSelector} runs=${runs ?? []} runRecord=${runRecord} reel=${reel} /></div>
      ${
        runs && run && reel
          ? html`<${Reel} run=${run} reel=${reel} intervalMs=${intervalMs} />`
          : (runs || error) && html`<p role="alert">${runs ? emptyText : error.message}</p>`
      }
    </main>`;
}
