// Says in an operator's words whether web is being inspected now and, if not, why.

import { needsToken } from "./api.js";
import { formatNumber, formatTime } from "./format.js";
import { computed } from "./preact.js";
import { staleSince, status } from "./stream.js";

const INSPECTING_SERVICES = ["camera", "detector"]; // the later services lose no web while they are down

function describeService({ name, up, trouble }) {
  if (!up) {
    const effect = INSPECTING_SERVICES.includes(name) ? "Not inspecting" : "No results";
    return `${effect}: the ${name} is down or hung`;
  }
  return name === "camera" ? `Not inspecting: ${trouble}` : `No results: the ${name} cannot write`;
}

/** Return the text and the severity of the most serious condition in a status record. */
function describeStatus({ services, run, live, ended, speed_m_s, conditions = [], lagging, lag_m }) {
  const [gapText, degradedText, noticeText] = ["uninspected", "degraded", "none"].map((effect) =>
    conditions.flatMap((condition) => (condition.effect === effect ? condition.description : [])).join(", "),
  );
  const failedService = services.find(({ up }) => !up) ?? services.find(({ trouble }) => trouble);
  if (!services.length) return [`No line: ${run ? "showing the archive" : "the archive is empty"}`, "warning"];
  if (ended) return ["Not inspecting: the line has ended", "warning"];
  if (failedService) return [describeService(failedService), "error"];
  if (!live) return ["Not inspecting: the line has not started", "warning"];
  if (gapText) return [`Not inspecting: ${gapText}`, "error"];
  if (lagging) return [`No results for the last ${formatNumber(lag_m)} m of web`, "error"];
  if (!speed_m_s) return ["Not inspecting: the web is stopped", "warning"];
  if (degradedText) return [`Defects may be missed: ${degradedText}`, "error"];
  return noticeText ? [`Inspecting: ${noticeText}`, "warning"] : ["Inspecting", "success"];
}

/** The text and the severity of the line's state. */
export const lineState = computed(() => {
  if (needsToken.value) return ["Signed out: enter the token", "error"];
  if (staleSince.value) {
    const cause = status.value?.ended ? "The line has ended" : "The console does not answer";
    return [`${cause}: no data since ${formatTime(staleSince.value)}`, "error"];
  }
  return status.value ? describeStatus(status.value) : ["Connecting…", "warning"];
});

/** Whether the status is current and describes a run in progress. */
export const isLive = computed(() => Boolean(status.value?.live) && !staleSince.value && !needsToken.value);
