// What authors get wrong, and what the SDK makes of it.

import * as libraries from "./libraries.js";
import { Failure, defineHandler } from "./sdk/index.js";
import * as kv from "./sdk/kv.js";
import * as outbox from "./sdk/outbox.js";

export const handler = defineHandler(async (task) => {
  switch (task.json().do) {
    case "a body that is no text":
      return outbox.publish({ routingKey: "picking", body: { a: 1 } });
    case "loose values":
      kv.swap("lock", null, "mine", null);
      console.log("second swap:", String(kv.swap("lock", null, "mine", null)));
      throw new Failure("busy", "transient", { code: 503, retryAfterMs: 300_000 });
    case "its own library":
      return outbox.send("picking", new URL("a", "https://b.example").href === "https://b.example/a");
    case "no await":
      return void fetch("https://api.example.com/");
    default:
      return libraries[task.json().do](task);
  }
});
