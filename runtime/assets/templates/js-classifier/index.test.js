// Unit tests, which run the classifier against a fake host.

import { expect, test } from "vitest";

import { classifier } from "./index.js";
import { Failure } from "./sdk/index.js";
import { FakeHost, task } from "./sdk/testing.js";

test("a used-up quota waits ten minutes", () => {
  const verdict = new FakeHost().classify(classifier, task({}), new Failure("the daily quota is used up"));

  expect(verdict).toEqual({ category: "partner_api", code: "quota", retryAfterMs: 600_000 });
});
