// Draws the shop's state. Whatever a user typed goes in as text, never as HTML.

const OUTCOMES = {
  bought: ["Bought", "good"],
  sold_out: ["Sold out", "plain"],
  not_started: ["Not started", "plain"],
  busy: ["Busy", "warn"],
  lock_lost: ["Lock lost", "bad"],
  unavailable: ["Unavailable", "bad"],
};

const shown = new Map();

export const byId = (id) => document.getElementById(id);

export function draw({ sale, lock, results, rushes }) {
  drawIfChanged("sale", sale, drawSale);
  drawIfChanged("lock", lock, drawLock);
  drawIfChanged("results", results, drawResults);
  for (const side of ["off", "on"]) {
    drawIfChanged(side, rushes[side], (report) => drawReport(byId(`report-${side}`), report));
  }
}

export function verdict({ offered, sold, stock, oversold }) {
  if (oversold) return { text: `Oversold by ${count(oversold)}`, tone: "bad" };
  const miscount = sold + stock - offered;
  if (miscount) return { text: `Stock is wrong by ${count(miscount)}`, tone: "bad" };
  return { text: stock ? "Every item accounted for" : "Sold out exactly", tone: "good" };
}

// Redrawing would drop a text selection, and a screen reader's place.
function drawIfChanged(part, value, drawPart) {
  const json = JSON.stringify(value);
  if (shown.get(part) !== json) drawPart(value);
  shown.set(part, json);
}

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const count = (number) => number.toLocaleString("en");
const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);
const buyer = ({ owner }) => owner.replace(/#\d+$/, "");

function drawSale(sale) {
  const [text, tone] = !sale ? OUTCOMES.not_started : sale.stock ? ["On sale", "good"] : ["Sold out", "warn"];
  Object.assign(byId("phase"), { textContent: text, className: `badge ${tone}` });
  byId("stock-left").textContent = sale ? count(sale.stock) : "–";
  byId("sold").textContent = sale ? count(sale.sold) : "–";
  byId("offered").textContent = sale ? count(sale.offered) : "–";
  byId("sold").className = sale && sale.sold > sale.offered ? "bad" : "";
}

function drawLock(lock) {
  const holder = lock?.holders[0];
  const waiters = lock?.waiters ?? [];
  byId("holder").textContent = holder ? buyer(holder) : "Nobody";
  byId("hold").textContent = holder
    ? `pid ${holder.pid} · token ${holder.token} · for ${duration(holder.held_for)}`
    : "";
  byId("waiting").textContent = waiters.length ? `${waiters.length} waiting` : "Empty";
  // Without `bdi`, right-to-left names would swap places with their neighbours.
  const names = waiters.slice(0, 3).flatMap((waiter) => [", ", element("bdi", "", buyer(waiter))]);
  byId("next").replaceChildren(
    ...(waiters.length ? ["next: ", ...names.slice(1), ` · for ${duration(waiters[0].waited_for)}`] : []),
  );
  const dot = (who, className) => Object.assign(element("span", className), { title: buyer(who) });
  byId("queue").replaceChildren(
    ...(holder ? [dot(holder, "holder")] : []),
    ...waiters.map((waiter) => dot(waiter, "waiter")),
  );
}

function drawResults(results) {
  byId("no-results").hidden = results.length > 0;
  byId("results").replaceChildren(
    ...results.map(({ user, at, outcome, message }) => {
      const [text, tone] = OUTCOMES[outcome];
      const time = new Date(at * 1000).toLocaleTimeString("en-GB");
      const parts = [element("span", "muted", time), element("bdi", "user", user), element("span", `badge ${tone}`, text)];
      return Object.assign(element("li", "", ...parts), { title: message });
    }),
  );
}

function drawReport(place, report) {
  if (!report) return place.replaceChildren(element("p", "muted", "Not run yet."));
  const { text, tone } = verdict(report);
  const { offered, sold, stock, oversold, outcomes, seconds } = report;
  const bar = element("div", "bar");
  for (const [className, items] of [["within", sold - oversold], ["beyond", oversold], ["unsold", offered - sold]]) {
    if (items > 0) bar.appendChild(element("span", className)).style.flexGrow = items;
  }
  const told = Object.entries(outcomes).map(([outcome, buyers]) => `${buyers} ${OUTCOMES[outcome][0].toLowerCase()}`);
  place.replaceChildren(
    element("p", `verdict ${tone}`, text),
    bar,
    element("p", "", `${count(sold)} sold of ${count(offered)}; the stock reads ${count(stock)}`),
    element("p", "muted", [...told, duration(seconds)].join(" · ")),
  );
}
