// Unit tests, in which the fake host answers axios.

import { strToU8, zipSync } from "fflate";
import { expect, test } from "vitest";

import { handler } from "./index.js";
import { FakeHost, task } from "./sdk/testing.js";

function hostThatServes(csv: string): FakeHost {
  const host = new FakeHost({ settings: { api_url: "https://api.example.com", reviews: "reviews" } });
  const catalogue = Response.json({ download: "https://api.example.com/files/7" });
  host.respond("GET", "https://api.example.com/catalogues/spring", catalogue);
  host.respond("GET", "https://api.example.com/files/7", Response.redirect("https://downloads.example.com/7"));
  host.respond("GET", "https://downloads.example.com/7", new Response(zipSync({ "prices.csv": strToU8(csv) }).slice()));
  return host;
}

test("prices are written, and a review follows", async () => {
  const host = hostThatServes('sku,name,cents\nA1,"Rope, 10 m",1250\n');

  await host.run(handler, task({ catalogue: "spring" }));

  expect(host.statements.map(({ params }) => params)).toEqual([["spring", "A1", "Rope, 10 m", 1250]]);
  expect(host.published[0]?.json()).toMatchObject({ type: "REVIEW_IMPORT", prices: 1 });
  expect(host.published[0]?.delayMs).toBe(3 * 24 * 60 * 60 * 1000);
});

test("a price that is no number is named", async () => {
  const run = hostThatServes("sku,name,cents\nA1,Rope,free\n").run(handler, task({ catalogue: "spring" }));

  await expect(run).rejects.toMatchObject({ category: "validation", reason: expect.stringContaining("`0.cents`") });
});
