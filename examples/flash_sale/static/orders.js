// Gives each purchase an order id, and keeps the order until the shop says how it ended.

import { PRODUCTS, inDoubt, send } from "./requests.js";

const STORED = "flash-sale:order";
const NO_PRODUCT = { ok: false, outcome: "invalid", message: "Type a product. This shop sells 1001." };
const UNKNOWN_PRODUCT = { ok: false, outcome: "unknown_product", message: "There is no such product." };

let open = recall();

export const hasOpenOrder = () => open !== null;

export async function buy(typedProduct, typedUser) {
  // NFKC turns full-width digits into plain ones, and \p{Cf} are the unseen marks that pasting adds.
  const product = typedProduct.normalize("NFKC").replace(/\p{Cf}/gu, "").trim();
  const user = typedUser.trim();
  if (open) {
    const same = open.product === product && open.user === user;
    const answer = await resend();
    if (same || open) return answer;
  }
  if (!product) return NO_PRODUCT;
  keep({ id: crypto.getRandomValues(new Uint32Array(4)).join("-"), product, user });
  return place(inDoubt);
}

// "Busy" and "lock lost" are about this copy only. An earlier copy may still buy.
export const resend = () => place((answer) => inDoubt(answer) || ["busy", "lock_lost"].includes(answer.outcome));

export const unsettled = () => ({
  outcome: "unsettled",
  tone: "warn",
  // The marks around the name keep a right-to-left one from reordering the sentence.
  message: `It is not yet known whether \u2068${open.user}\u2069 bought one. This page keeps trying, and will not buy twice.`,
});

async function place(leavesOpen) {
  const { id, product, user } = open;
  const url = `${PRODUCTS}${encodeURIComponent(product.toWellFormed())}/purchases`;
  let answer = await send("POST", url, { user, order: id });
  // A product such as "a/b" or "." makes an address that the shop has no route for.
  if (answer.outcome === "failed" && answer.status < 500) answer = UNKNOWN_PRODUCT;
  if (leavesOpen(answer)) return unsettled();
  keep(null);
  return answer;
}

// People reload a page that seems stuck, so the order must survive that.
function keep(order) {
  open = order;
  try {
    sessionStorage.setItem(STORED, JSON.stringify(order));
  } catch {
    // The browser blocks storage, so the order lasts only as long as this page.
  }
}

function recall() {
  try {
    return JSON.parse(sessionStorage.getItem(STORED));
  } catch {
    return null;
  }
}
