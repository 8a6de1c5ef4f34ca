// A handler, which checks an order and sends it on to the queue `picking`.

import { Failure, context, defineHandler, skipped } from "./sdk/index.js";
import * as outbox from "./sdk/outbox.js";

export const handler = defineHandler(async (task) => {
  // If a field is missing or of another type, the message becomes a dead letter that names it.
  const order = task.field("id", "string");
  const quantity = task.field("quantity", "number");
  if (quantity < 0) throw new Failure("the quantity is negative", "validation", { code: "negative_quantity" });
  if (quantity === 0) return skipped("there is nothing to pick");

  context.info(`picking ${order} on attempt ${task.attempt}`);
  // The host sends this message only after the handler has succeeded.
  outbox.send("picking", { order, quantity, warehouse: context.required("warehouse") });
});
