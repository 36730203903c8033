// The page's one stream of server-sent events. Browsers allow only six connections to a host.

import { buildUrl, dataVersion, needsToken, sendRequest } from "./api.js";
import { batch, computed, effect, signal } from "./preact.js";

const STALE_TIMEOUT_MS = 2500; // the console sends a status twice a second
const SILENCE_TIMEOUT_MS = 10_000; // a connection can fail without an error
const RECONNECT_DELAY_MS = 1000;

/** The latest status record, or undefined before the first. */
export const status = signal();

/** The time of the latest status if it is out of date, and otherwise null. */
export const staleSince = signal(null);

const isHidden = signal(document.hidden);
const subscriptionCount = signal(0);
const connectionNumber = signal(0);
const handlers = { preview: new Set(), defect: new Set() };
let receivedTime = Date.now();
let staleTimer = setTimeout(markStale, STALE_TIMEOUT_MS);

/**
 * Call `handler` with each `preview` or `defect` event. Return a function that unsubscribes.
 *
 * These events cost the line CPU time, so they are requested only while they have a subscriber.
 */
export function subscribe(kind, handler) {
  handlers[kind].add(handler);
  subscriptionCount.value++;
  return () => {
    handlers[kind].delete(handler);
    subscriptionCount.value--;
  };
}

function markStale() {
  staleSince.value = receivedTime;
}

function receiveStatus(record) {
  receivedTime = Date.now();
  clearTimeout(staleTimer);
  staleTimer = setTimeout(markStale, STALE_TIMEOUT_MS);
  batch(() => {
    if (status.value && status.value.last_change !== record.last_change) dataVersion.value++;
    status.value = record;
    staleSince.value = null;
  });
}

/** Open a stream with the parameters `query`, and return a function that closes it. */
function openStream(query) {
  const source = new EventSource(buildUrl("events", query));
  let reconnectTimer;
  function scheduleReconnect(delayMs) {
    clearTimeout(reconnectTimer);
    reconnectTimer = setTimeout(() => connectionNumber.value++, delayMs);
  }
  source.addEventListener("status", (event) => {
    scheduleReconnect(SILENCE_TIMEOUT_MS);
    receiveStatus(JSON.parse(event.data));
  });
  for (const [kind, kindHandlers] of Object.entries(handlers)) {
    source.addEventListener(kind, (event) => {
      for (const handler of kindHandlers) handler(JSON.parse(event.data));
    });
  }
  source.addEventListener("error", () => {
    // An EventSource hides the HTTP status of a refusal, so a request finds out whether it was 401.
    if (source.readyState === EventSource.CLOSED) sendRequest(buildUrl("status")).catch(() => {});
    source.close(); // it would resume at its last event id, which a new line's archive may lack
    markStale();
    scheduleReconnect(RECONNECT_DELAY_MS);
  });
  scheduleReconnect(SILENCE_TIMEOUT_MS);
  return () => {
    clearTimeout(reconnectTimer);
    source.close();
  };
}

const hasSubscriber = computed(() => subscriptionCount.value > 0);

effect(() => {
  connectionNumber.value;
  if (isHidden.value || needsToken.value) return;
  return openStream(hasSubscriber.value ? { preview: true, most: 4 } : { log: false });
});

document.addEventListener("visibilitychange", () => {
  isHidden.value = document.hidden;
  if (Date.now() > receivedTime + STALE_TIMEOUT_MS) markStale(); // a hidden tab's timers are delayed
});
