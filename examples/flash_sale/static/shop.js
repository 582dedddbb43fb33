// Sends what the user asks for, and keeps the picture fresh.

import { byId, draw, verdict } from "./draw.js";

const PRODUCTS = "/api/products/";
const PRODUCT = `${PRODUCTS}1001`;
const ACTIVE_POLL_MS = 100;
const IDLE_POLL_MS = 1000;

let running = 0; // This page's actions under way.
let asked = 0;
let drawn = 0;
let timer;

async function send(method, url, body) {
  try {
    const headers = { "Content-Type": "application/json" };
    const response = await fetch(url, { method, headers, body: JSON.stringify(body) });
    return { ok: response.ok, message: response.statusText, ...(await response.json()) };
  } catch {
    return { ok: false, message: "The shop does not answer." };
  }
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++asked;
  const state = await send("GET", PRODUCT);
  if (turn < drawn) return; // A newer reply overtook this one.
  drawn = turn;
  byId("trouble").hidden = state.ok;
  if (state.ok) draw(state);
  else if (byId("trouble").textContent !== state.message) byId("trouble").textContent = state.message;
  if (turn === asked) timer = setTimeout(refresh, running || state.lock ? ACTIVE_POLL_MS : IDLE_POLL_MS);
}

// Keeps `buttons` disabled for as long as `request` runs, then shows its answer.
async function act(buttons, output, progress, request) {
  const focused = document.activeElement;
  const say = (text, tone) => {
    byId(output).textContent = text;
    byId(output).className = `answer ${tone}`;
  };
  for (const id of buttons) byId(id).disabled = true;
  say(progress, "muted");
  running++;
  refresh();
  const answer = await request();
  running--;
  await refresh();
  say(answer.message, answer.tone ?? (answer.ok ? "good" : "bad"));
  for (const id of buttons) byId(id).disabled = false;
  // Disabling a button took the keyboard's place away.
  if (document.activeElement === document.body) focused.focus({ preventScroll: true });
}

// Answers about a sale that is being replaced.
function forget(...outputs) {
  for (const id of outputs) byId(id).textContent = "";
}

// Anything but digits goes as it was typed, for the server to explain.
function stock() {
  const text = byId("stock").value.trim();
  return /^\d+$/.test(text) ? Number(text) : text;
}

byId("sale-form").addEventListener("submit", (event) => {
  event.preventDefault();
  act(["start", "reset"], "sale-answer", "Setting the stock…", () =>
    send("PUT", `${PRODUCT}/sale`, { stock: stock() }),
  );
});

byId("reset").addEventListener("click", () => {
  forget("buy-answer", "rush-answer");
  act(["start", "reset"], "sale-answer", "Resetting…", () => send("DELETE", `${PRODUCT}/sale`));
});

byId("buy-form").addEventListener("submit", (event) => {
  event.preventDefault();
  const product = encodeURIComponent(byId("product").value.trim());
  act(["buy"], "buy-answer", "Buying…", () =>
    send("POST", `${PRODUCTS}${product}/purchases`, { user: byId("user").value }),
  );
});

for (const side of ["off", "on"]) {
  byId(`rush-${side}`).addEventListener("click", () =>
    act(["rush-off", "rush-on"], "rush-answer", `Rushing with the lock ${side}…`, async () => {
      forget("sale-answer", "buy-answer");
      const report = await send("POST", `${PRODUCT}/rushes`, { stock: stock(), lock: side === "on" });
      if (!report.ok) return report;
      const { text, tone } = verdict(report);
      return { message: `${text}, with the lock ${side}.`, tone };
    }),
  );
}

refresh();
