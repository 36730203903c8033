// The REST API client, and the hook through which views read it.

import { encodeQuery } from "./address.js";
import { signal, useLayoutEffect, useState } from "./preact.js";

const RETRY_INTERVAL_MS = 2000;

/** Whether the last response demanded the console's token. */
export const needsToken = signal(false);

/** Incremented when labels or classes change, so that every resource is read again. */
export const dataVersion = signal(0);

export class ApiError extends Error {
  /** `status` is 0 if there was no response. `body` is the server's JSON, which has `detail`. */
  constructor(status, body) {
    super(body.detail);
    this.status = status;
    this.body = body;
  }
}

export function buildUrl(path, query = {}) {
  const text = encodeQuery(query);
  return text ? `api/${path}?${text}` : `api/${path}`;
}

export const buildDefectPath = (id) => `defects/${encodeURIComponent(id)}`;

export const buildReelPath = (run, reel) => `runs/${encodeURIComponent(run)}/reels/${encodeURIComponent(reel)}`;

/** Return the JSON response of `fetch(url, options)`, or throw an `ApiError`. */
export async function sendRequest(url, options = {}) {
  const response = await fetch(url, options).catch(() => {
    throw new ApiError(0, { detail: "The console does not answer. Check that it is running." });
  });
  if (response.status === 401) needsToken.value = true;
  if (!response.ok) {
    throw new ApiError(response.status, await response.json().catch(() => ({ detail: response.statusText })));
  }
  return response.status === 204 ? null : response.json();
}

export const sendJson = (method, path, body = {}) =>
  sendRequest(buildUrl(path), { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

/**
 * Return `{ data, error }` for `url`, which may be null. Both are undefined while it loads.
 *
 * A response never appears under another `url`. It is read again `intervalMs` after each response, when
 * `dataVersion` changes, and after a failure that may pass. A failure keeps the previous `data`.
 * With `body`, such as a file, the request is a POST.
 */
export function useResource(url, { intervalMs, body } = {}) {
  const [state, setState] = useState({});
  const isCurrent = (response) => response.url === url && response.body === body;
  // `useEffect` would delay the request until after the next paint.
  useLayoutEffect(() => {
    const controller = new AbortController();
    let timer;
    async function readResource() {
      const result = await sendRequest(url, { method: body ? "POST" : "GET", body, signal: controller.signal }).then(
        (data) => ({ data }),
        (error) => ({ error }),
      );
      if (controller.signal.aborted) return;
      setState((previous) => ({ url, body, data: isCurrent(previous) ? previous.data : undefined, ...result }));
      const delayMs = [0, 503].includes(result.error?.status) ? RETRY_INTERVAL_MS : intervalMs;
      if (delayMs) timer = setTimeout(readResource, delayMs);
    }
    if (url) readResource();
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [url, body, intervalMs, dataVersion.value]);
  return isCurrent(state) ? state : {};
}
