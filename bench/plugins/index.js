// The benchmark's JavaScript plugin. Like every consumer in the benchmark, it reads one field.
import { Failure, defineHandler } from "./sdk/index.js";

export const handler = defineHandler(async (task) => {
  if (!task.field("logId", "string").startsWith("log_")) throw new Failure("that is no log", "validation");
});
