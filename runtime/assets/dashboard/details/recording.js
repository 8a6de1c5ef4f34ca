// The calls that a plugin made in a letter's last run, each with the answer that it got.

import * as paths from "../api/paths.js";
import { h } from "../lib/dom.js";
import { capitalize, formatBytes, plural } from "../lib/format.js";
import { indentJson, itemsOf, membersOf } from "../lib/json-text.js";
import { badge, codeBlock, disclosure, prose, section } from "../widgets/basics.js";
import { loaded } from "../widgets/loaded.js";

/** @import { Call } from "../api/types/plugins.js" */
/** @import { QueuePage } from "../app/page.js" */

const FIRST_ERROR_STATUS = 400;

/**
 * @param {QueuePage} page
 * @param {string} letterId
 */
export function recordingSection(page, letterId) {
  const title = "Calls of the last run";
  const read = page.read(paths.recording(page.queue.name, letterId), { intervalMs: Infinity });
  // Many letters have no recording, and few tokens may read one. Neither is a fault.
  if (read.error && [403, 404].includes(read.error.status)) {
    return section(title, h("p.quiet", prose(read.error.message)));
  }
  const texts = itemsOf(membersOf(read.text).get("calls"));
  return section(
    title,
    loaded(read, ({ calls, cutShort }) => [
      calls.length === 0 && h("p.quiet", "The plugin made no calls."),
      h(
        "ol.calls",
        calls.map((call, index) => callItem(call, texts[index] ?? "")),
      ),
      cutShort && h("p.quiet", "The run's later calls did not fit in the recording."),
    ]),
  );
}

/**
 * @param {Call} call
 * @param {string} json
 */
function callItem({ ask, answer }, json) {
  return h("li", disclosure([h("samp", describeAsk(ask)), " ", answerBadge(answer)], codeBlock(indentJson(json))));
}

/** @param {Call["ask"]} ask Its only member is named after the kind of call. */
function describeAsk(ask) {
  const [kind = "", fields] = Object.entries(ask)[0] ?? [];
  switch (kind) {
    case "http":
      return `${fields.method} ${fields.url}`;
    case "query":
    case "execute":
      return `${fields.database}: ${fields.statement}`;
    case "fileSize":
      return `size of ${fields.path} in ${fields.mount}`;
    case "readFile":
      return `read ${fields.path} in ${fields.mount}`;
    case "getKey":
      return `get key ${fields.key}`;
    case "writeKey":
      return `${fields.value === null ? "delete" : "set"} key ${fields.key}`;
    case "swapKey":
      return `swap key ${fields.key}`;
    case "publish":
      return `publish to ${[fields.exchange, fields.routingKey].filter(Boolean).join(" ")}`;
    case "mail":
      return `mail to ${fields.to.join(", ")}: ${fields.subject}`;
    default:
      return kind;
  }
}

/** @param {Call["answer"]} answer */
function answerBadge(answer) {
  if (answer === null) return badge("warning", "No answer before the run ended");
  if (typeof answer === "string") return badge("neutral", capitalize(answer));

  const { response, error, rows, size, swapped } = answer;
  if (error) return badge("critical", capitalize(error.kind.replace("-", " ")));
  if (response) return badge(response.status < FIRST_ERROR_STATUS ? "good" : "critical", `HTTP ${response.status}`);
  if (rows)
    return badge("good", rows.changed ? `${plural(rows.changed, "row")} changed` : plural(rows.rows.length, "row"));
  if (size !== undefined) return badge("good", formatBytes(size));
  return swapped === false ? badge("neutral", "Not swapped") : badge("good", "Answered");
}
