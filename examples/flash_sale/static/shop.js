// Sends what the user asks for, and keeps the picture fresh.

import { followRush, forgetComplaints, review, rushUnderWay, rushed, say } from "./answers.js";
import { byId, draw, element } from "./draw.js";
import { UNSETTLED, openOrders, orderFor, place } from "./orders.js";
import { onPress } from "./presses.js";
import { PRODUCTS, RUSH_LIMIT_MS, STATE_LIMIT_MS, inDoubt, send, stopWaiting } from "./requests.js";

const PRODUCT = `${PRODUCTS}1001`;
const ACTIVE_POLL_MS = 100;
const IDLE_POLL_MS = 1000;
const RESEND_MS = 1000;
const LONGEST_NAME = 40;

const running = new Set(); // The outputs of this page's actions under way.
const lines = new Map(); // Each order's output, so that no buyer's answer replaces another's.
let asked = 0;
let drawn = 0;
let reachable = false;
let lastRush = null; // The token of the last rush that was seen running.
let timer;

async function refresh() {
  clearTimeout(timer);
  const poll = ++asked;
  const state = await send("GET", PRODUCT, undefined, STATE_LIMIT_MS);
  if (poll < drawn) return; // A newer reply overtook this one.
  drawn = poll;
  reachable = state.ok;
  byId("trouble").hidden = state.ok;
  document.body.classList.toggle("stale", !state.ok);
  if (state.ok) draw(state);
  else if (byId("trouble").textContent !== state.message) byId("trouble").textContent = state.message;
  review(state, poll);
  lastRush = state.rushing ?? lastRush;
  if (state.rushing && !running.has(byId("rush-answer"))) followRush(state.rushing, poll);
  // A rush may take minutes, so its own limit would be slow to notice a frozen shop.
  if (state.outcome === "no_answer") stopWaiting();
  const active = running.size || state.lock || state.rushing;
  if (poll === asked) timer = setTimeout(refresh, active ? ACTIVE_POLL_MS : IDLE_POLL_MS);
}

// Shows `progress` for as long as `request` runs, and then its answer.
async function act(output, progress, request) {
  const focused = document.activeElement;
  running.add(output);
  say(output, { tone: "muted", ...progress });
  const answering = request();
  enableButtons();
  refresh();
  const answer = await answering;
  const firstPoll = asked + 1;
  // The figures come first, so that they agree with the answer. A shop in trouble has none to give.
  if (!inDoubt(answer) && !["unsettled", "rushing"].includes(answer.outcome)) await refresh();
  say(output, answer, firstPoll);
  running.delete(output);
  enableButtons();
  // Disabling a button took the keyboard's place away.
  if (document.activeElement === document.body) focused.focus({ preventScroll: true });
}

const typedOrder = () => orderFor(byId("product").value, byId("user").value);

function enableButtons() {
  byId("start").disabled = byId("reset").disabled = running.has(byId("sale-answer"));
  byId("rush-off").disabled = byId("rush-on").disabled = running.has(byId("rush-answer"));
  // Only for a buyer whose order is under way. Anyone else's press would be lost.
  const typed = typedOrder();
  byId("buy").disabled = [...lines].some(
    ([{ product, user }, line]) => running.has(line) && product === typed.product && user === typed.user,
  );
}

function lineFor(order) {
  if (!lines.has(order)) {
    const line = element("p", "");
    const letters = [...order.user];
    line.dataset.buyer = letters.length > LONGEST_NAME ? `${letters.slice(0, LONGEST_NAME).join("")}…` : order.user;
    byId("buy-answer").prepend(line);
    lines.set(order, line);
  }
  return lines.get(order);
}

function removeSettledLines() {
  for (const [order, line] of lines) {
    if (openOrders.has(order) || running.has(line)) continue;
    line.remove();
    lines.delete(order);
  }
}

async function settleOpenOrders() {
  for (const order of openOrders) {
    if (reachable && !running.has(lineFor(order))) await act(lineFor(order), UNSETTLED, () => place(order));
  }
  setTimeout(settleOpenOrders, RESEND_MS);
}

onPress("start", () =>
  act(byId("sale-answer"), { message: "Setting the stock…" }, () =>
    send("PUT", `${PRODUCT}/sale`, { stock: byId("stock").value }),
  ),
);

onPress("reset", () => act(byId("sale-answer"), { message: "Resetting…" }, () => send("DELETE", `${PRODUCT}/sale`)));

onPress("buy", () => {
  const order = typedOrder();
  removeSettledLines();
  act(lineFor(order), { message: "Buying…" }, () => place(order));
});

for (const side of ["off", "on"]) {
  onPress(`rush-${side}`, () =>
    act(byId("rush-answer"), { message: `Rushing with the lock ${side}…` }, async () => {
      const body = { stock: byId("stock").value, lock: side === "on" };
      const earlierRush = lastRush;
      const answer = await send("POST", `${PRODUCT}/rushes`, body, RUSH_LIMIT_MS);
      if (inDoubt(answer) && lastRush !== earlierRush) return rushUnderWay(lastRush);
      return answer.ok ? rushed(answer) : answer;
    }),
  );
}

byId("stock").addEventListener("input", () => [byId("sale-answer"), byId("rush-answer")].forEach(forgetComplaints));
byId("buy-form").addEventListener("input", () => {
  forgetComplaints(byId("buy-answer"));
  enableButtons();
});

for (const order of openOrders) say(lineFor(order), UNSETTLED);
refresh();
settleOpenOrders();
