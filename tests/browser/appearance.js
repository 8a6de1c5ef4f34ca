// Checks every screen, drawer and dialog for accessibility and layout, on a host that has something
// of every kind. sources.js does the same for the two screens that need a source or an ordered queue.

import { audit } from "./audit.js";
import { addLettersInOrder, api, eventually, letters, queue, send, tokens, upload, url } from "./host.js";
import { waitForTasks } from "./host.js";
import { button, confirm, dialog, dismissNotices, drawer, expectText, filter, open, page } from "./page.js";
import { row, run, signIn, signOut } from "./page.js";

const LONG_REASON = `invalid answer from https://api.acme.example/v2/${"shipments/".repeat(12)}: the field is missing`;
const LONG_ID = "order-7c9e6679-7425-40de-944b-e07fc1f90ae7";

async function fillTheHost() {
  const task = { partner: "ACME", customer: "customer-0000000017", log: ["asking the warehouse", 1] };
  const fail = { reason: LONG_REASON, code: "bad-answer" };
  const calls = [{ try: { get: "rate" } }];
  await addLettersInOrder([LONG_ID, "A2", "A3"].map((id) => ({ ...task, id, calls, fail })));
  await api(`dlq/${queue}/archive`, { ids: [(await letters({ order: "newest" }))[0].id] });
  const job = await api(`dlq/${queue}/redrives`, { maxFailurePercent: 100 });
  await eventually("the redrive", async () => (await api(`dlq/${queue}/redrives/${job.id}`)).state !== "running");

  await send(["C1", "C2", "C3"].map((id) => ({ ...task, id, type: "CALL", fail: { reason: "HTTP 503" } })));
  await waitForTasks(3, { route: "calls" });
  await api(`queues/${queue}/pause`, { partner: "GLOBEX", reason: "they are moving their warehouse" });
  await api("plugins/test/promote", { version: await upload("fix.wasm"), canaryPercent: 10 });
}

async function theSignInForm() {
  await page.goto(url);
  await page.getByLabel("Token").waitFor();
  await audit("the sign-in form");
}

/**
 * Opens the dialog behind each of these buttons, and checks it.
 * @param {string[]} labels
 */
async function auditDialogs(...labels) {
  for (const label of labels) {
    const scope = (await drawer.isVisible()) ? drawer : page;
    await button(label, scope).first().click();
    await audit(label);
    await page.keyboard.press("Escape");
    await dialog.waitFor({ state: "hidden" });
  }
}

/**
 * @param {string} tab
 * @param {string} title
 */
async function auditScreen(tab, title) {
  await open({ tab });
  await expectText("h1", title);
  await audit(title);
}

/** @param {string} text This is in the row whose drawer to open. */
async function auditDrawer(text) {
  await row(text).first().locator(".row-link").click();
  await expectText("#detail h2", text);
  await audit(`the drawer of ${text}`);
}

async function theScreensOfTheHost() {
  await signIn(tokens.admin);
  await expectText("#problems", "GLOBEX");
  await audit("the overview");
  await auditScreen("health", "Health");
  await auditScreen("audit", "Audit log");
  await auditScreen("logs", "Logs");
  await auditScreen("plugins", "Plugins");
  await auditDialogs("Upload…", "Promote…", "Roll back…", "Trial…");
  await button("Trial…").first().click();
  await button("Try", dialog).click();
  await expectText("#ask", "would succeed");
  await audit("the result of a trial");
  await confirm("Close");
}

async function theScreensOfTasks() {
  await auditScreen("summary", queue);
  await auditScreen("holds", "Holds");
  await auditDialogs("Pause…", "Resume…", "Run now…");
  await auditScreen("tasks", "Tasks");
  await filter("Time").selectOption("Between…");
  await audit("the choice of a period");
  await confirm("Cancel");
  await auditDrawer(LONG_ID);
  await auditScreen("trackers", "Trackers");
  await auditDrawer(LONG_ID);
  await auditDialogs("Reset…");
}

async function theScreensOfLetters() {
  await auditScreen("groups", "Failure groups");
  await auditScreen("redrives", "Redrives");
  await auditScreen("archive", "Archive");
  await auditDrawer("A3");
  await auditDialogs("Restore…");
  await auditScreen("", "Dead letters");
  await auditDialogs("Redrive all…", "Retry all…", "Process…", "Purge…");
  await auditDrawer(LONG_ID);
  await auditDialogs("Edit…", "Archive…");

  await button("Retry…", drawer).click();
  await confirm("Retry");
  await expectText("#notices", "failed again");
  await row("A2").getByRole("checkbox").check();
  await audit("a notice and a selection");
  await dismissNotices();
}

async function anEmptyListOnAPhone() {
  await page.setViewportSize({ width: 360, height: 740 });
  await open({ q: "no such text" });
  await expectText("#list", "No dead letter matches");
  await audit("an empty list on a phone");
  await page.setViewportSize({ width: 360, height: 740 });
  await auditScreen("tasks", "Tasks");
}

async function thePartnersHome() {
  await signOut();
  await signIn(tokens.partner);
  await expectText("main", "Your plugin");
  await audit("the partner's overview");
  await auditScreen("summary", queue);
}

async function aLostHost() {
  await page.route("**/api/**", (request) => request.abort());
  await button("Refresh").click();
  await expectText("#banners", "The host does not answer");
  await audit("a lost host");
}

await run(
  fillTheHost,
  theSignInForm,
  theScreensOfTheHost,
  theScreensOfTasks,
  theScreensOfLetters,
  anEmptyListOnAPhone,
  thePartnersHome,
  aLostHost,
);
