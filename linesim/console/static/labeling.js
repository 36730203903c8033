// This page's changes to labels and classes. They are sent one at a time, so undo follows their order.

import { dataVersion, sendJson } from "./api.js";
import { formatClass } from "./classes.js";
import { formatCount } from "./format.js";
import { batch, signal } from "./preact.js";

/** The outcome of the last action, as `{ text, severity }`. */
export const notice = signal(null);

/** The changes that can be undone, oldest first, as `{ change, text, previousLabels }`. */
export const undoStack = signal([]);

/** The unanswered conflict, as `{ labels, label, otherCount, resolve }`. */
export const conflict = signal(null);

/** The ids of the defects whose new label has not been stored yet. */
export const pendingIds = signal([]);

/** The ids of the defects of the last stored change. */
export const storedIds = signal([]);

/** By defect id, the label that the operator knows of. The archive refuses to replace any other. */
const expectedLabels = new Map();
let lastRequest = Promise.resolve();

/** Record that the operator has seen the labels of `defects`. */
export function acknowledgeLabels(defects) {
  for (const { id, label } of defects) expectedLabels.set(id, label);
}

/** Return whether `defect` has a label, including one that this page has sent since `defect` was read. */
export const hasLabel = ({ id, label }) => Boolean(label || expectedLabels.get(id)) || pendingIds.peek().includes(id);

export function showNotice(text, severity = "warning") {
  notice.value = { text, severity };
}

/** Give the defects `ids` the `label`, or with null remove theirs. Resolves to whether it was stored. */
export async function labelDefects(ids, label) {
  pendingIds.value = [...pendingIds.value, ...ids];
  const isStored = await enqueueRequest(() => sendLabels(ids, label)).catch(showFailure);
  pendingIds.value = pendingIds.value.filter((id) => !ids.includes(id));
  return Boolean(isStored);
}

/** Send `body` to the class operation `action`, which `text` describes. Rejects with an `ApiError`. */
export const editClass = (action, body, text) =>
  enqueueRequest(async () => {
    const { change } = await sendJson("POST", `classes/${action}`, body);
    recordChange({ change, text, previousLabels: [] });
  });

export const undoLastChange = () => enqueueRequest(sendUndo).catch(showFailure);

function enqueueRequest(sendChange) {
  const request = lastRequest.then(sendChange);
  lastRequest = request.catch(() => {});
  return request;
}

const showFailure = (error) => showNotice(`Not saved: ${error.message}`, "error");

async function sendLabels(ids, label) {
  const previousLabels = ids.map((id) => ({ id, label: expectedLabels.get(id) ?? null }));
  const expected = Object.fromEntries(previousLabels.map((item) => [item.id, item.label]));
  let defects;
  try {
    defects = await (label === null
      ? sendJson("POST", "labels/remove", { ids, expected })
      : sendJson("POST", "labels", { ids, expected, label }));
  } catch (error) {
    if (!error.body?.labels) throw error;
    const remainingIds = await resolveConflict(ids, label, error.body.labels);
    if (remainingIds.length) return sendLabels(remainingIds, label);
    showNotice("No label was changed");
    return false;
  }
  const count = formatCount(ids.length, "defect");
  const text =
    label === null ? `Removed the label of ${count}` : `Labeled ${count} as ${formatClass(defects[0].label)}`;
  acknowledgeLabels(defects);
  storedIds.value = ids;
  recordChange({ change: defects[0].change, text, previousLabels });
  return true;
}

/** Ask whether to replace another operator's `labels`, and return those of `ids` that are still to be changed. */
async function resolveConflict(ids, label, labels) {
  const otherIds = ids.filter((id) => !Object.hasOwn(labels, id));
  const { promise, resolve } = Promise.withResolvers();
  conflict.value = { labels, label, otherCount: otherIds.length, resolve };
  dataVersion.value++;
  const choice = await promise;
  conflict.value = null;
  acknowledgeLabels(Object.entries(labels).map(([id, label]) => ({ id, label })));
  if (choice === "keep") storedIds.value = Object.keys(labels);
  return { replace: ids, keep: otherIds, cancel: [] }[choice];
}

function recordChange(entry) {
  batch(() => {
    undoStack.value = [...undoStack.value, entry];
    showNotice(entry.text, "success");
    dataVersion.value++;
  });
}

async function sendUndo() {
  const entry = undoStack.value.at(-1);
  if (!entry) return showNotice("There is nothing to undo");
  const { kept_ids } = await sendJson("POST", `changes/${entry.change}/undo`).catch((error) => {
    if ([400, 404].includes(error.status)) undoStack.value = undoStack.value.slice(0, -1); // a retry would fail too
    throw error;
  });
  acknowledgeLabels(entry.previousLabels);
  const exception = kept_ids.length
    ? `, except ${formatCount(kept_ids.length, "defect")} that another operator has changed since`
    : "";
  batch(() => {
    undoStack.value = undoStack.value.slice(0, -1);
    showNotice(`Undone: ${entry.text}${exception}`, exception ? "warning" : "success");
    dataVersion.value++;
  });
}
