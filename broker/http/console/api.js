// Requests to the broker, and the banner that tells when it does not answer.

import { find } from "./dom.js";

const PATIENCE_MS = 35_000;

export class ApiError extends Error {
  /**
   * @param {number} status 0 if the broker did not answer
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @type {Date | null} */
let lostAt = null;

/** @param {boolean} isReached */
function noteContact(isReached) {
  if (isReached === (lostAt === null)) return;
  lostAt = isReached ? null : new Date();
  const banner = find("#outage");
  banner.hidden = isReached;
  banner.textContent = lostAt && `The broker has not answered since ${lostAt.toLocaleTimeString()}. Trying again…`;
  document.body.classList.toggle("stale", !isReached);
}

/** @param {Record<string, string | number | null | undefined>} parameters */
export function queryString(parameters) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) if (value != null) query.set(name, String(value));
  return query.size > 0 ? `?${query}` : "";
}

/**
 * @template T
 * @param {string} path under /api/v1, with its query
 * @param {AbortSignal} signal
 * @returns {Promise<T>}
 */
export async function get(path, signal) {
  // A proxy may serve the console under a path. fetch refuses an address that holds a login.
  const url = `${location.origin}${location.pathname}api/v1/${path}`;
  let response, body;
  try {
    response = await fetch(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]) });
    body = await response.json();
  } catch {
    signal.throwIfAborted();
    noteContact(false);
    throw new ApiError(0, "the broker does not answer");
  }
  signal.throwIfAborted();
  noteContact(true);
  if (!response.ok) throw new ApiError(response.status, body.error?.message ?? response.statusText);
  return body;
}

/**
 * Ends after `ms`, but not while the tab is hidden.
 * @param {number} ms
 */
export async function rest(ms) {
  await new Promise((wake) => setTimeout(wake, ms));
  while (document.hidden) await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
}

/**
 * Asks again and again until `signal` ends. While the broker is silent, the last answer stays on the page.
 * @template T
 * @param {{path: string, everyMs: number, signal: AbortSignal}} what
 * @param {(answer: T) => void} show
 * @param {(error: ApiError) => void} showError
 */
export async function poll({ path, everyMs, signal }, show, showError) {
  let hasShown = false;
  while (!signal.aborted) {
    try {
      show(await get(path, signal));
      hasShown = true;
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof ApiError)) throw error;
      if (error.status !== 0 || !hasShown) showError(error);
      // Each refusal is a line in the broker's log.
      if (error.status === 401 || error.status === 403) return;
    }
    await rest(everyMs);
  }
}
