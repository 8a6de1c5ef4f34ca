// With many partners, the plugins come a page at a time, and each can be found by its owner.

import assert from "node:assert/strict";
import { tokens } from "./host.js";
import { assertNoText, expectText, filter, link, open, page, run, signIn } from "./page.js";

const panelCount = () => page.locator("#list").getByRole("link", { name: "Logs", exact: true }).count();

async function theListHasPages() {
  await open({ tab: "plugins" });
  await signIn(tokens.admin);
  await expectText("#pages", "1–50 of 61");
  assert.equal(await panelCount(), 50);

  await link("Next").click();
  await expectText("#pages", "51–61 of 61");
  assert.equal(await panelCount(), 11);
}

async function aSearchLooksAtEveryPage() {
  await filter("Name or owner").fill("partner-17");
  await expectText("#list", "owned by PARTNER-17");
  assert.equal(await panelCount(), 1);
  await assertNoText("#pages", "of");
}

await run(theListHasPages, aSearchLooksAtEveryPage);
