// Shows the answer to each action, for as long as the shop's state bears it out.

import { byId } from "./draw.js";

const UNSURE = { tone: "warn", message: "That may not have gone through. Check the figures before you try again." };
const UNCHANGED = { tone: "warn", message: "Nothing was changed. Try again." };
const NOTHING = { message: "" };

// For each outcome: given a newer state, what to show instead, or false to keep the answer.
const REPLACEMENTS = {
  started: ({ sale }, { stock }) => (sale?.offered !== stock || sale.sold > 0) && NOTHING,
  reset: ({ sale }) => sale && NOTHING,
  not_started: ({ sale }) => sale && NOTHING,
  sold_out: ({ sale }) => sale?.stock !== 0 && NOTHING,
  // Others may buy before the buyer has read the answer, so only its figure goes.
  bought: ({ sale }, { stock }, before) => {
    if (before && (!sale || sale.offered !== before.offered || sale.sold < before.sold)) return NOTHING;
    return stock !== null && sale?.stock !== stock && { ok: true, outcome: "bought", stock: null, message: "Bought one." };
  },
  rushed: ({ sale }, report) => ["offered", "stock", "sold"].some((name) => sale?.[name] !== report[name]) && NOTHING,
  rush_running: ({ rushing }) => !rushing && UNCHANGED,
  unavailable: () => UNSURE,
  no_answer: () => UNSURE,
};

// For each output: its answer, the first poll that may judge it, and the sale at the last that did.
const shown = new Map();
let latest = null;

export function say(output, answer, firstPoll = Infinity) {
  shown.set(output, { answer, firstPoll });
  write(output, answer);
  if (latest) review(latest.state, latest.poll);
}

export function review(state, poll) {
  latest = { state, poll };
  for (const [output, entry] of shown) {
    if (poll < entry.firstPoll) continue; // This state may be older than the answer.
    entry.answer = REPLACEMENTS[entry.answer.outcome]?.(state, entry.answer, entry.sale) || entry.answer;
    entry.sale = state.sale;
    write(output, entry.answer);
  }
}

// A complaint is about what the fields held when they were sent.
export function forgetComplaint(output) {
  if (["invalid", "unknown_product"].includes(shown.get(output)?.answer.outcome)) say(output, NOTHING);
}

// After a reset or a rush, advice to try again is about a sale that no longer exists.
export function forgetAdvice() {
  for (const [output, { answer }] of shown) {
    if (answer === UNSURE || answer === UNCHANGED || ["busy", "lock_lost"].includes(answer.outcome)) say(output, NOTHING);
  }
}

function write(output, { ok, tone, message }) {
  // A screen reader would read the same text out again.
  if (byId(output).textContent !== message) byId(output).textContent = message;
  byId(output).className = `answer ${tone ?? (ok ? "good" : "bad")}`;
}
