// A partner's plugin that crashes when nothing is in stock.

import { context, defineHandler } from "./sdk/index.js";
import * as outbox from "./sdk/outbox.js";
import * as sql from "./sdk/sql.js";

export const handler = defineHandler(async (task) => {
  const api = context.required("api");
  const sku = task.field("sku", "string");
  const nonce = [Math.random(), crypto.randomUUID()];
  const at = Date.now();
  console.log("pricing", sku, "at", at, "with", nonce.join());

  const login = JSON.stringify({ secret: context.required("secret"), at, nonce });
  const session = await (await fetch(`${api}/login`, { method: "POST", body: login })).json();
  const headers = { authorization: `Bearer ${session.access_token}` };
  const get = async (path) => (await fetch(`${api}/${path}`, { headers })).json();
  const [rate, stock] = await Promise.all([get("rate"), get("stock")]);

  const [price] = sql.query("shop", "SELECT cents FROM prices WHERE sku = $1", [sku]);
  const [offer] = sql.query("shop", "SELECT discount FROM prices WHERE sku = $1", [sku]);

  context.debug(`${stock} in stock`);
  const each = BigInt((price.cents - offer.discount) * rate) / BigInt(stock);
  outbox.send(context.required("quotes"), { each: Number(each) });
});
