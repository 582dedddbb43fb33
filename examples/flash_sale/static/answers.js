// Shows the answer to each action, for as long as the shop's state bears it out.

import { byId, element, verdict } from "./draw.js";

const UNSURE = { outcome: "unsure", tone: "warn", message: "That may not have gone through." };
const UNCHANGED = { outcome: "unchanged", tone: "warn", message: "A rush was running, so nothing was changed." };
const STOPPED = { outcome: "stopped", tone: "warn", message: "The rush stopped before it finished." };
const NOTHING = { message: "" };

// The state tells how this ends, so it needs no reply from the rush itself.
export const rushUnderWay = (token) => ({ outcome: "rushing", token, tone: "muted", message: "A rush is running…" });

export function rushed(report) {
  const { text, tone } = verdict(report);
  return { ...report, outcome: "rushed", tone, message: `${text}, with the lock ${report.lock ? "on" : "off"}.` };
}

// `before` is undefined until a first state has been seen, and null before the sale.
const restarted = (sale, before) =>
  before !== undefined && (sale?.offered !== before?.offered || sale?.sold < before?.sold);
const untilRestart = ({ sale }, _, before) => restarted(sale, before) && NOTHING;

// For each outcome: given a newer state, what to show instead, or false to keep the answer.
const REPLACEMENTS = {
  started: ({ sale }, { stock }) => (sale?.offered !== stock || sale.sold > 0) && NOTHING,
  reset: ({ sale }) => sale && NOTHING,
  not_started: ({ sale }) => sale && NOTHING,
  sold_out: ({ sale }) => sale?.stock !== 0 && NOTHING,
  // Others may buy before the buyer has read the answer, so only its figure goes.
  bought: ({ sale }, answer, before) =>
    restarted(sale, before) ? NOTHING : sale?.stock !== answer.stock && { ...answer, message: "Bought one." },
  rushing: ({ rushing, rushes }, { token }) => {
    if (rushing) return false;
    const report = Object.values(rushes).find((each) => each?.token >= token);
    return report ? rushed(report) : STOPPED;
  },
  rushed: ({ sale }, report) => ["offered", "stock", "sold"].some((name) => sale?.[name] !== report[name]) && NOTHING,
  rush_running: ({ rushing }) => !rushing && UNCHANGED,
  unavailable: () => UNSURE,
  no_answer: () => UNSURE,
  busy: untilRestart,
  lock_lost: untilRestart,
  unsure: untilRestart,
  unchanged: untilRestart,
  stopped: untilRestart,
};

// For each output element: its answer, the first poll that may judge it, and the sale at the last that did.
const shown = new Map();
let latest = null;

export function say(output, answer, firstPoll = Infinity) {
  shown.set(output, { answer, firstPoll });
  if (latest) review(latest.state, latest.poll);
  else write(output, answer);
}

export function review(state, poll) {
  latest = { state, poll };
  for (const [output, entry] of shown) {
    if (!output.isConnected) shown.delete(output);
    // An earlier state may be older than the answer.
    if (poll >= entry.firstPoll) {
      if (state.ok) {
        entry.answer = REPLACEMENTS[entry.answer.outcome]?.(state, entry.answer, entry.sale) || entry.answer;
        entry.sale = state.sale;
      } else if (entry.answer.outcome === "rush_running") entry.answer = UNCHANGED;
    }
    // With no state to go by, the rush may have died with its shop.
    const outOfSight = !state.ok && entry.answer.outcome === "rushing";
    write(output, outOfSight ? { tone: "warn", message: "It is not known how the rush is going." } : entry.answer);
  }
}

// Shows a rush that began in another tab, or before a reload.
export function followRush(token, poll) {
  const output = byId("rush-answer");
  const { outcome } = shown.get(output)?.answer ?? {};
  if (["invalid", "rush_running"].includes(outcome)) return; // A refused press keeps its answer.
  say(output, rushUnderWay(token), poll);
}

// A complaint is about what the fields held when they were sent.
export function forgetComplaints(place) {
  for (const [output, { answer }] of shown) {
    if (place.contains(output) && ["invalid", "unknown_product"].includes(answer.outcome)) say(output, NOTHING);
  }
}

function write(output, { ok, tone, message }) {
  const { buyer } = output.dataset;
  // `bdi` keeps a right-to-left name from reordering the sentence.
  const parts = !message ? [] : buyer ? [element("bdi", "", buyer), `: ${message}`] : [message];
  // A screen reader would read the same text out again.
  if (output.textContent !== element("p", "", ...parts).textContent) output.replaceChildren(...parts);
  output.classList.remove("good", "warn", "bad", "muted");
  output.classList.add(tone ?? (ok ? "good" : "bad"));
}
