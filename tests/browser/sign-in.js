// People sign in through a real OpenID Connect provider, and whatever is wrong with its answer is
// refused.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { audit } from "./audit.js";
import { askTest, eventually, folder, markup, queue, url } from "./host.js";
import { addressField, allowRequestsTo, button, expectText, open, page, run, signOut } from "./page.js";
import { newKey, spoilNextToken, startProvider } from "./provider.js";

// The provider prints notices, and a line of standard output would be taken for a request to the test.
console.info = console.error;

const issuer = readFileSync(join(folder, "issuer"), "utf8");
allowRequestsTo(issuer);
let provider;

const storedToken = () => page.evaluate(() => sessionStorage.getItem("wharfage-token"));

async function call(token, path, body) {
  const request = { headers: { authorization: `Bearer ${token}` }, body: JSON.stringify(body) };
  return (await fetch(`${url}/api/${path}`, { method: body ? "POST" : "GET", ...request })).status;
}

async function goToProvider() {
  await page.context().clearCookies();
  await button("Use single sign-on").click();
  await page.getByLabel("Who").waitFor();
}

async function logInAs(name) {
  await page.getByLabel("Who").fill(name);
  await page.keyboard.press("Enter");
}

async function expectRefusal(words) {
  await expectText("#sign-in-error", words);
  assert.equal(await storedToken(), null);
  assert.equal(new URL(page.url()).search, "");
}

async function aProviderThatIsDownIsNamed() {
  await open({ tab: "audit" });
  await button("Use single sign-on").click();
  await expectRefusal("The sign-in provider cannot be used");
  await audit("the sign-in form");
  provider = await startProvider(issuer, `${url}/`);
}

async function anAdminReturnsToHerScreenActsAndSignsOut() {
  await goToProvider();
  await logInAs("olga");
  await expectText("#caller", "olga@example.com");
  assert.equal(addressField("tab"), "audit");
  assert.equal(new URL(page.url()).search, "");

  const token = await storedToken();
  assert.equal(await call(token, `queues/${queue}/pause`, {}), 200);
  await page.reload();
  await expectText("#caller", "olga@example.com");
  await signOut();
  await eventually("the token to end", async () => (await call(token, "queues")) === 401);
}

async function aSpoiltTokenIsRefused() {
  const anHourAgo = Math.floor(Date.now() / 1000) - 3600;
  for (const [changes, words] of [
    [{ claims: { iss: "https://other.example" } }, "has the wrong issuer"],
    [{ claims: { aud: "another-client" } }, "has the wrong audience"],
    [{ claims: { nonce: "another" } }, "has the wrong nonce"],
    [{ claims: { aud: ["wharfage", "another"], azp: "another" } }, "has the wrong audience"],
    [{ claims: { exp: anHourAgo } }, "has expired"],
    [{ claims: { exp: undefined } }, "has no valid `exp`"],
    [{ key: newKey() }, "has no signature by a key of the provider"],
    [{ header: { alg: "none" } }, "is not a signed JWT"],
    [{ header: { alg: "HS256" } }, "has no signature by a key of the provider"],
  ]) {
    spoilNextToken(changes);
    await goToProvider();
    await logInAs("olga");
    await expectRefusal(words);
  }
}

async function anAnswerThatWasNotAskedForIsRefused() {
  await goToProvider();
  await page.goto(`${url}/?code=stolen&state=wrong`);
  await expectRefusal("its state is wrong");

  await page.goto(`${url}/?${new URLSearchParams({ error: "access_denied", error_description: markup })}`);
  await expectRefusal("did not begin in this tab");
}

async function someoneUnknownOrWithNoRoleIsRefused() {
  await goToProvider();
  await logInAs("nobody");
  await expectRefusal(/nobody@example.com has no role here/i);

  await goToProvider();
  await logInAs("stranger");
  await expectRefusal("there is no such person");
}

async function aPartnerIsLimitedAndIsSignedOutWithItsRule() {
  await goToProvider();
  await logInAs("pat");
  await expectText("#caller", "pat@example.com");
  const token = await storedToken();
  assert.equal(await call(token, `dlq/${queue}/messages?partner=ACME`), 200);
  assert.equal(await call(token, `dlq/${queue}/messages?partner=RIVAL`), 403);
  assert.equal(await call(token, "audit"), 403);

  await askTest("change the partners' rule");
  await expectRefusal("no longer accepted");
}

try {
  await run(
    aProviderThatIsDownIsNamed,
    anAdminReturnsToHerScreenActsAndSignsOut,
    aSpoiltTokenIsRefused,
    anAnswerThatWasNotAskedForIsRefused,
    someoneUnknownOrWithNoRoleIsRefused,
    aPartnerIsLimitedAndIsSignedOutWithItsRule,
  );
} finally {
  provider?.close();
  provider?.closeAllConnections();
}
