// Drives the screens for sources and blocked keys. A source is three records behind on the queue
// `full`, and the test's own queue has a blocked key.

import assert from "node:assert/strict";
import { audit } from "./audit.js";
import { markup, queue, tokens } from "./host.js";
import { button, confirm, expectText, open, queuePicker, run, signIn, tab } from "./page.js";

async function aSourceShowsItsLagAndItsProblem() {
  await open({ queue: `${queue}.full` });
  await signIn(tokens.admin);
  await tab("Sources").click();
  await expectText("#list tr", "Partition 0 of events, at offset 1, is 3 behind");
  await expectText("#list td[data-heading=Lag]", /^3$/);
  await expectText("#list", "0 0 1 1 * in Europe/Warsaw");
  await expectText("#banners", "the queue turned it away");
  assert.equal(await tab("Blocked keys").count(), 0);
  await audit("sources");
}

async function aBlockedKeyIsReleased() {
  await queuePicker.selectOption(queue);
  await tab("Blocked keys").click();
  await expectText("#list", markup);
  await expectText("#list", "attempt 1 failed: timeout");
  await audit("blocked keys");
  await button("Release…").click();
  await audit("the dialog that releases a key");
  await confirm("Release");
  await expectText("#list", "No blocked keys");
}

await run(aSourceShowsItsLagAndItsProblem, aBlockedKeyIsReleased);
