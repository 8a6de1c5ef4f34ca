// Unit tests, which run the handler against a fake host.

import { expect, test } from "vitest";

import { handler } from "./index.js";
import { FakeHost, task } from "./sdk/testing.js";

test("an order goes to picking", async () => {
  const host = new FakeHost({ settings: { warehouse: "north" } });

  await host.run(handler, task({ id: "A1", quantity: 3 }));

  expect(host.published.map((message) => [message.routingKey, message.json()])).toEqual([
    ["picking", { order: "A1", quantity: 3, warehouse: "north" }],
  ]);
});

test("a negative quantity fails", async () => {
  const run = new FakeHost().run(handler, task({ id: "A1", quantity: -1 }));

  await expect(run).rejects.toMatchObject({ code: "negative_quantity" });
});
