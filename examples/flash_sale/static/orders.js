// Gives each purchase an order id, and keeps the order until the shop says how it ended.

import { PRODUCTS, inDoubt, send } from "./requests.js";

const STORED = "flash-sale:orders";
const NO_PRODUCT = { ok: false, outcome: "invalid", message: "Type a product. This shop sells 1001." };
const UNKNOWN_PRODUCT = { ok: false, outcome: "unknown_product", message: "There is no such product." };

export const UNSETTLED = {
  outcome: "unsettled",
  tone: "warn",
  message: "It is not yet known whether this order bought one. The page keeps trying, and will not buy twice.",
};

// Oldest first.
export const openOrders = new Set(recall());

// The open order for what was typed, or else a new one.
export function orderFor(typedProduct, typedUser) {
  // NFKC turns full-width digits into plain ones, and \p{Cf} are the unseen marks that pasting adds.
  const product = typedProduct.normalize("NFKC").replace(/\p{Cf}/gu, "").trim();
  const user = typedUser.trim();
  const open = [...openOrders].find((order) => order.product === product && order.user === user);
  return open ?? { id: crypto.getRandomValues(new Uint32Array(4)).join("-"), product, user };
}

export async function place(order) {
  const { id, product, user } = order;
  if (!product) return NO_PRODUCT;
  const repeat = openOrders.has(order);
  openOrders.add(order);
  store();
  const url = `${PRODUCTS}${encodeURIComponent(product.toWellFormed())}/purchases`;
  let answer = await send("POST", url, { user, order: id });
  // A product such as "a/b" or "." makes an address that the shop has no route for.
  if (answer.outcome === "failed" && answer.status < 500) answer = UNKNOWN_PRODUCT;
  // "Busy" and "lock lost" are about this copy only. An earlier copy may still buy.
  if (inDoubt(answer) || (repeat && ["busy", "lock_lost"].includes(answer.outcome))) return UNSETTLED;
  openOrders.delete(order);
  store();
  return answer;
}

// People reload a page that seems stuck, so the orders must survive that.
function store() {
  try {
    sessionStorage.setItem(STORED, JSON.stringify([...openOrders]));
  } catch {
    // The browser blocks storage, so the orders last only as long as this page.
  }
}

function recall() {
  try {
    return JSON.parse(sessionStorage.getItem(STORED));
  } catch {
    return null;
  }
}
