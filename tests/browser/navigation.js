// Checks searches and filters against the address, what survives slow replies and live updates, and
// what signing out leaves behind.

import assert from "node:assert/strict";
import { addLetters, addLettersInOrder, letters, queue, times, tokens } from "./host.js";
import { addressField, assertNoText, button, confirm, dialog, dismissNotices, drawer, expectText } from "./page.js";
import { filter, holdRequests, letterBody, link, open, page, refresh, row, run, signIn, signOut, tab } from "./page.js";

const search = filter("Search");

/** @param {import("playwright-core").Locator} locator */
const hasFocus = (locator) => locator.evaluate((element) => element === document.activeElement);

async function filtersNarrowAListAndLabelsAreColumns() {
  await addLettersInOrder([
    { id: "A1", partner: "ACME", customer: "alice", order: { sku: "red kettle", count: 2 } },
    { id: "A2", partner: "ACME", customer: "bob", order: { sku: "red toaster", count: 2 } },
    { id: "R1", partner: "RIVAL", customer: "carol", order: { sku: "blue kettle", count: 3 } },
    { id: "R2", partner: "RIVAL", customer: "carol", type: "UNROUTED" },
  ]);
  await open();
  await signIn(tokens.admin);
  for (const name of ["Tasks", "Dead letters"]) {
    await tab(name).click();
    await expectText("#pages", "of 4");
    await expectText("#list th", "customer");
    await filter("customer").fill("carol");
    await expectText("#pages", "of 2");
    await filter("Task type").fill("TEST");
    await expectText("#pages", "of 1");
    await expectText("#list tr", /R1.*carol/);
    await filter("Partner").fill("ACME");
    await expectText("#list", "matches");
    await link("Show all").click();
    assert.equal(await filter("customer").inputValue(), "");
  }

  await filter("Time").selectOption("Last hour");
  await expectText("#pages", "of 4");
  assert.equal(addressField("since"), "1h");
  await filter("Time").selectOption("Between…");
  await dialog.getByLabel("To").fill("2020-01-01T00:00");
  await confirm("Apply");
  await expectText("#list", "No dead letter matches");
  assert.match(await filter("Time").locator(":checked").textContent(), /^Until 1 Jan 2020/);
  await link("Show all").click();
}

async function copiedTextFindsItsLetterAndWordsNarrow() {
  await row("A1").click();
  await expectText("#detail pre", "red kettle");
  const body = await letterBody.innerText();
  const [copiedBody] = body.match(/"sku": "red kettle",\s+"count": 2/);
  const copiedHeader = await drawer.locator(".verbatim dl > div", { hasText: "alice" }).innerText();
  await button("Close", drawer).click();

  for (const text of [copiedBody, copiedHeader, "kettle ACME"]) {
    await search.clear();
    await expectText("#pages", "of 4");
    await page.keyboard.insertText(text);
    await expectText("#pages", "1–1 of 1");
    await row("A1").waitFor();
  }
  await expectText("#list", "These have each of its words");
}

async function backRestoresTheSearchAndNeverShowsAnotherSearchsRows() {
  await open();
  await search.fill("alice");
  await search.press("Enter");
  await expectText("#pages", "of 1");
  await search.fill("bob");
  await row("A2").waitFor();

  // The search box still has the focus, and the reply for the earlier search is slow.
  const alice = await holdRequests(/messages\?.*search=alice/);
  await page.goBack();
  await alice.arrived;
  assert.deepEqual([addressField("q"), await search.inputValue()], ["alice", "alice"]);
  assert.equal(await row("A2").count(), 0);

  // That reply comes only once the address has moved on.
  await page.goForward();
  await row("A2").waitFor();
  alice.release();
  await refresh();
  await row("A2").waitFor();
  assert.deepEqual([addressField("q"), await search.inputValue()], ["bob", "bob"]);
  assert.equal(await row("A1").count(), 0);
}

async function anEstimatedTotalIsShownAsOne() {
  // The host estimates only among more than 1,000 letters, so its reply is changed here.
  const askingForEstimate = /messages\?.*total=estimate/;
  await page.route(askingForEstimate, async (route) => {
    const reply = await (await route.fetch()).json();
    await route.fulfill({ json: { ...reply, total: 700, totalIsEstimate: true } });
  });
  await open();
  await search.fill("alice");
  await expectText("#list", "About 700 letters");
  await expectText("#pages", "of about 700");
  await page.unrouteAll({ behavior: "wait" });
}

async function releasedAddressesStillWork() {
  const [{ id, group }] = await letters({ search: "alice" });
  await open({ q: "kettle", category: "validation", group, order: "oldest", offset: "0", letter: id });
  await expectText("#detail h2", "A1");
  await button("Close", drawer).click();
  await expectText("#pages", "1–1 of 1");
  await expectText(".chip", /Group.*ACME/);
  await open({ queue: "", tab: "groups" });
  await row("RIVAL").first().waitFor();
  assert.equal(addressField("queue"), queue);
  await open({ queue: "missing" });
  await expectText("main", "There is no queue named missing");
}

async function aSlowListCanBeCancelledAndHoldsUpNothingElse() {
  const groups = await holdRequests(/\/groups/);
  await open({ tab: "groups" });
  await button("Cancel").click();
  await expectText("#list", "You stopped waiting");
  await tab("Tasks").click();
  await expectText("#pages", "of 4");
  groups.release();
}

async function aSlowActionCanBeCancelledAndSaysWhatThatMeans() {
  await tab("Holds").click();
  await page.route("**/pause", () => {}, { times: 1 });
  await button("Pause…").click();
  await dialog.getByLabel("Partner").fill("GLOBEX");
  await page.keyboard.press("Enter");
  await button("Stop waiting", dialog).click();
  await expectText("#ask", "may still finish the action");
  assert.equal(await dialog.getByLabel("Partner").inputValue(), "GLOBEX");
}

async function theFocusSurvivesAnAction() {
  await confirm("Pause GLOBEX");
  await row("GLOBEX").waitFor();
  assert.ok(await hasFocus(button("Pause…")));

  // This button goes away with its row, so the focus goes to the list around it.
  await button("Resume…").press("Enter");
  await confirm("Resume");
  await expectText("#list", "Nothing is paused");
  assert.ok(await hasFocus(page.locator("#list")));
  await dismissNotices();
}

async function aSelectionSurvivesLiveUpdatesAndItsButtonsStayInView() {
  await tab("Dead letters").click();
  await row("A1").getByRole("checkbox").check();
  await row("R1").getByRole("checkbox").check();

  // The new letters push A1 to the second page.
  await addLetters(times(47, () => ({ partner: "RIVAL" })));
  await expectText("#pages", "1–50 of 51");
  await expectText("#selection", "2 selected, 1 not on this page");
  assert.ok(await row("R1").getByRole("checkbox").isChecked());
  assert.ok(await hasFocus(row("R1").getByRole("checkbox")));

  for (const share of [0, 0.5, 1]) {
    await page.evaluate((part) => scrollTo(0, part * document.body.scrollHeight), share);
    const { y, height } = await button("Archive…").boundingBox();
    assert.ok(y > 0 && y + height < page.viewportSize().height, `the buttons are at ${y}`);
  }
  await button("Archive…").click();
  await expectText("#ask", /Archive 2 letters\?.*A1.*R1/);
  await confirm("Archive");
  await expectText("#pages", "of 49");
}

async function signingOutClearsEverythingEvenAReplyOnItsWay() {
  await search.fill("carol");
  await row("R2").getByRole("checkbox").check();
  await tab("Plugins").click();
  const trial = await holdRequests(/\/trial/);
  await button("Trial…").click();
  await button("Try", dialog).click();
  await trial.arrived;

  // The dialog covers the button, so this stands for any way in which a session can end.
  const aborted = page.waitForEvent("requestfailed", (request) => request.url().endsWith("/trial"));
  await page.locator(".account button").dispatchEvent("click");
  trial.release();
  await aborted;
  assert.doesNotMatch(await page.content(), new RegExp(`${queue}|RIVAL|carol|Archived|Try `));
  assert.equal(await page.title(), "Wharfage");
  assert.equal(new URL(page.url()).hash, "");
  assert.ok(!(await page.evaluate(() => JSON.stringify(sessionStorage))).includes(tokens.admin));

  await signIn(tokens.partner);
  await expectText("#queues", queue);
  assert.ok(await dialog.isHidden());
  // Back does not bring up the admin's search either.
  await page.goBack();
  await page.waitForURL((address) => address.hash === "");
  await assertNoText("body", /RIVAL|carol|would succeed/);
  await signOut();
}

await run(
  filtersNarrowAListAndLabelsAreColumns,
  copiedTextFindsItsLetterAndWordsNarrow,
  backRestoresTheSearchAndNeverShowsAnotherSearchsRows,
  anEstimatedTotalIsShownAsOne,
  releasedAddressesStillWork,
  aSlowListCanBeCancelledAndHoldsUpNothingElse,
  aSlowActionCanBeCancelledAndSaysWhatThatMeans,
  theFocusSurvivesAnAction,
  aSelectionSurvivesLiveUpdatesAndItsButtonsStayInView,
  signingOutClearsEverythingEvenAReplyOnItsWay,
);
