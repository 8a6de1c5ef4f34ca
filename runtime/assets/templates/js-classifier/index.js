import { defineClassifier } from "./sdk/index.js";

// No verdict leaves the decision to the host.
export const classifier = defineClassifier((task, failure) => {
  if (failure.reason.includes("quota")) return { category: "partner_api", code: "quota", retryAfterMs: 600_000 };
  if (failure.details.status === "410") return { category: "validation", action: "archive" };
});
