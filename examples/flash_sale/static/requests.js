// Talks to the shop. Every request ends with an answer, even if the shop never replies.

export const PRODUCTS = "/api/products/";

// Longer than the shop's 5 s wait for Redis, so that a frozen Redis is not blamed on the shop.
export const STATE_LIMIT_MS = 7000;
// A change may first wait 3 s for the lock.
const CHANGE_LIMIT_MS = 15000;
// A rush's buyers may wait 240 s for the lock.
export const RUSH_LIMIT_MS = 300000;

let waiting = new AbortController();

export async function send(method, url, body, limit = CHANGE_LIMIT_MS) {
  const signal = AbortSignal.any([waiting.signal, AbortSignal.timeout(limit)]);
  const headers = { "Content-Type": "application/json" };
  try {
    const response = await fetch(url, { method, headers, signal, cache: "no-store", body: JSON.stringify(body) });
    const { ok, status } = response;
    const json = response.headers.get("Content-Type") === "application/json" ? await response.json() : {};
    return { ok, status, outcome: ok ? "done" : "failed", message: `The shop failed with HTTP ${status}.`, ...json };
  } catch {
    return { ok: false, outcome: "no_answer", message: "The shop does not answer." };
  }
}

// Ends every request under way as unanswered.
export function stopWaiting() {
  waiting.abort();
  waiting = new AbortController();
}

// Whether the request may have taken effect, although it did not succeed.
export const inDoubt = ({ outcome }) => ["no_answer", "unavailable", "failed"].includes(outcome);
