// Sends what the user asks for, and keeps the picture fresh.

import { forgetAdvice, forgetComplaint, review, say } from "./answers.js";
import { byId, draw, verdict } from "./draw.js";
import { buy, hasOpenOrder, resend, unsettled } from "./orders.js";
import { onPress } from "./presses.js";
import { PRODUCTS, RUSH_LIMIT_MS, STATE_LIMIT_MS, inDoubt, send, stopWaiting } from "./requests.js";

const PRODUCT = `${PRODUCTS}1001`;
const ACTIVE_POLL_MS = 100;
const IDLE_POLL_MS = 1000;
const RESEND_MS = 1000;

let running = 0; // This page's actions under way.
let asked = 0;
let drawn = 0;
let reachable = false;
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
  if (state.ok) {
    draw(state);
    review(state, poll);
  } else if (byId("trouble").textContent !== state.message) byId("trouble").textContent = state.message;
  // A rush may take minutes, so its own limit would be slow to notice a frozen shop.
  if (state.outcome === "no_answer") stopWaiting();
  if (poll === asked) timer = setTimeout(refresh, running || state.lock ? ACTIVE_POLL_MS : IDLE_POLL_MS);
}

// Keeps `buttons` disabled for as long as `request` runs, then shows its answer.
async function act(buttons, output, progress, request) {
  const focused = document.activeElement;
  for (const id of buttons) byId(id).disabled = true;
  say(output, { tone: "muted", ...progress });
  running++;
  refresh();
  const answer = await request();
  running--;
  const firstPoll = asked + 1;
  // The figures come first, so that they agree with the answer. A shop in trouble has none to give.
  if (!inDoubt(answer) && answer.outcome !== "unsettled") await refresh();
  if (["reset", "rushed"].includes(answer.outcome)) forgetAdvice();
  say(output, answer, firstPoll);
  for (const id of buttons) byId(id).disabled = false;
  // Disabling a button took the keyboard's place away.
  if (document.activeElement === document.body) focused.focus({ preventScroll: true });
}

async function settleOpenOrder() {
  if (hasOpenOrder() && reachable && !byId("buy").disabled) await act(["buy"], "buy-answer", unsettled(), resend);
  setTimeout(settleOpenOrder, RESEND_MS);
}

onPress("start", () =>
  act(["start", "reset"], "sale-answer", { message: "Setting the stock…" }, () =>
    send("PUT", `${PRODUCT}/sale`, { stock: byId("stock").value }),
  ),
);

onPress("reset", () =>
  act(["start", "reset"], "sale-answer", { message: "Resetting…" }, () => send("DELETE", `${PRODUCT}/sale`)),
);

onPress("buy", () =>
  act(["buy"], "buy-answer", { message: "Buying…" }, () => buy(byId("product").value, byId("user").value)),
);

for (const side of ["off", "on"]) {
  onPress(`rush-${side}`, () =>
    act(["rush-off", "rush-on"], "rush-answer", { message: `Rushing with the lock ${side}…` }, async () => {
      const body = { stock: byId("stock").value, lock: side === "on" };
      const report = await send("POST", `${PRODUCT}/rushes`, body, RUSH_LIMIT_MS);
      if (!report.ok) return report;
      const { text, tone } = verdict(report);
      return { ...report, outcome: "rushed", message: `${text}, with the lock ${side}.`, tone };
    }),
  );
}

byId("sale-form").addEventListener("input", () => ["sale-answer", "rush-answer"].forEach(forgetComplaint));
byId("buy-form").addEventListener("input", () => forgetComplaint("buy-answer"));

if (hasOpenOrder()) say("buy-answer", unsettled());
refresh();
settleOpenOrder();
