// A classifier, which decides what happens to a task after its handler has failed.

import { defineClassifier } from "./sdk/index.js";

const TEN_MINUTES_MS = 10 * 60 * 1000;

export const classifier = defineClassifier((task, failure) => {
  if (failure.reason.includes("quota")) {
    return { category: "partner_api", code: "quota", retryAfterMs: TEN_MINUTES_MS };
  }
  if (failure.details.status === "410") {
    return { category: "validation", action: "archive" };
  }
  // Returning no verdict leaves the decision to the host.
  return undefined;
});
