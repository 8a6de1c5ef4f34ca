// An OpenID Connect provider for the test of single sign-on. It is the oidc-provider package, with a
// page that asks only for a name, and a way to spoil the next ID token.

import { createSign, generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import Provider from "oidc-provider";

const PEOPLE = {
  olga: { email: "olga@example.com", groups: ["staff", "ops"] },
  pat: { email: "pat@example.com", organisation: "ACME" },
  nobody: { email: "nobody@example.com", groups: ["staff"] },
};
const LOGIN_PAGE = `<!doctype html><link rel="icon" href="data:,"><form><input name="who" aria-label="Who"></form>`;

export const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const key = newKey();

/** @type {{claims?: object, header?: object, key?: import("node:crypto").KeyObject} | undefined} */
let spoiling;

/** Makes the next ID token have these claims and this header, and be signed with this key. */
export function spoilNextToken(changes) {
  spoiling = changes;
}

function spoil(token, changes) {
  const [header, claims] = token.split(".", 2).map((part) => JSON.parse(Buffer.from(part, "base64url")));
  const encode = (part) => Buffer.from(JSON.stringify(part)).toString("base64url");
  const signed = `${encode({ ...header, ...changes.header })}.${encode({ ...claims, ...changes.claims })}`;
  const signature = createSign("SHA256")
    .update(signed)
    .sign(changes.key ?? key, "base64url");
  return `${signed}.${changes.header?.alg === "none" ? "" : signature}`;
}

/**
 * Starts the provider, and returns its server.
 * @param {string} issuer
 * @param {string} redirectUri
 */
export async function startProvider(issuer, redirectUri) {
  const provider = new Provider(issuer, {
    clients: [{ client_id: "wharfage", client_secret: "a secret/with+odd:characters", redirect_uris: [redirectUri] }],
    jwks: { keys: [key.export({ format: "jwk" })] },
    claims: { email: ["email"], profile: ["groups", "organisation"] },
    pkce: { required: () => true },
    // The package's own pages load a font from the internet.
    features: { devInteractions: { enabled: false } },
    renderError: (context, error) => (context.body = error),
    findAccount: (_, id) => ({ accountId: id, claims: () => ({ sub: id, ...PEOPLE[id] }) }),
  });
  provider.use(async (context, next) => {
    if (context.path.startsWith("/interaction/")) return logIn(provider, context);
    await next();
    if (context.path === "/token" && spoiling) {
      context.body.id_token = spoil(context.body.id_token, spoiling);
      spoiling = undefined;
    }
  });
  const server = provider.listen(Number(new URL(issuer).port), "127.0.0.1");
  await once(server, "listening");
  return server;
}

async function logIn(provider, context) {
  const accountId = context.query.who;
  if (!accountId) {
    context.body = LOGIN_PAGE;
    return;
  }
  const grant = new provider.Grant({ accountId, clientId: "wharfage" });
  grant.addOIDCScope("openid profile email");
  const result =
    accountId in PEOPLE
      ? { login: { accountId }, consent: { grantId: await grant.save() } }
      : { error: "access_denied", error_description: "there is no such person" };
  context.redirect(await provider.interactionResult(context.req, context.res, result));
}
