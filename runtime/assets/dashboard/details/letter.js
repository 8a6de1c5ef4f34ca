// One letter, in the dead-letter queue or in the archive: why it failed, and what it holds.

import * as paths from "../api/paths.js";
import { archiveLetters, editLetter, letterName, retryLetters } from "../dialogs/letters.js";
import { restoreFiles } from "../dialogs/tasks.js";
import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { formatBytes, formatDuration, formatTime } from "../lib/format.js";
import { indentJson, membersOf, unquote } from "../lib/json-text.js";
import { actionButton, adminButton, codeBlock, facts, link, section, timeAndAge } from "../widgets/basics.js";
import { taskHref, versionLink } from "../widgets/links.js";
import { loaded } from "../widgets/loaded.js";
import { table } from "../widgets/table.js";
import { recordingSection } from "./recording.js";

/** @import { Letter } from "../api/types/letters.js" */
/** @import { Page, QueuePage } from "../app/page.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Detail } from "./drawer.js" */

const HISTORY_HEADER = "x-wharfage-history";

/**
 * @param {QueuePage} page
 * @returns {Detail}
 */
export function letterDetail(page) {
  const { address, queue } = page;
  const read = page.read(paths.letter(queue.name, address.letter));
  const members = membersOf(read.text);
  return {
    kind: "Dead letter",
    title: read.data ? letterName(read.data) : "Letter",
    actions: read.data && letterButtons(page, read.data, members),
    body: loaded(read, (letter) => [
      failure(page, queue.name, letter, [
        ["Group", link(href({ queue: queue.name, group: letter.group }), "Similar failures")],
        ["Position", letter.position],
        ["Id", h("code", letter.id)],
      ]),
      bodySection(letter, members),
      recordingSection(page, letter.id),
      envelope(members),
    ]),
  };
}

/**
 * @param {Page} page
 * @returns {Detail}
 */
export function fileDetail(page) {
  const read = page.read(paths.archiveFile(page.address.file), { intervalMs: Infinity });
  const archived = read.data;
  const members = membersOf(membersOf(read.text).get("letter"));
  const entry = archived && { ...archived.letter, file: archived.file, queue: archived.queue };
  return {
    kind: "Archived letter",
    title: entry ? letterName(entry) : "File",
    actions: entry && adminButton(page, "Restore…", () => restoreFiles(page, [entry]), { kind: "primary" }),
    body: loaded(read, ({ letter, queue, file, archivedAt }) => [
      failure(page, queue, letter, [
        ["Archived", timeAndAge(archivedAt)],
        ["Queue", queue],
        ["File", h("code", file)],
      ]),
      bodySection(letter, members),
      envelope(members),
    ]),
  };
}

/**
 * @param {QueuePage} page
 * @param {Letter} letter
 * @param {Map<string, string>} members
 */
function letterButtons(page, letter, members) {
  const disabled = letter.bodyTruncated || letter.bodyBase64 !== null;
  const title = disabled ? "Only a text body of up to 64 KiB can be edited here" : undefined;
  return [
    actionButton(page, "Retry…", () => retryLetters(page, [letter]), { kind: "primary" }),
    actionButton(page, "Edit…", () => editLetter(page, letter, bodyOf(letter, members)), { disabled, title }),
    adminButton(page, "Archive…", () => archiveLetters(page, [letter])),
  ];
}

/**
 * @param {Page} page
 * @param {string | null} queue
 * @param {Letter} letter
 * @param {[string, Child][]} moreFacts
 */
function failure(page, queue, letter, moreFacts) {
  const { taskId, partner } = letter;
  return [
    section("Reason", codeBlock(letter.errorMessage)),
    facts([
      ["Task", queue && taskId ? link(taskHref(queue, taskId, partner), `Timeline of ${taskId}`) : taskId],
      ["Failed", timeAndAge(letter.enqueuedAt)],
      ["Category", `${letter.category}, ${letter.severity} severity`],
      ["Code", letter.code],
      ["Partner", partner],
      ...Object.entries(letter.labels),
      ["Route", letter.route],
      ["Plugin", versionLink(page, letter.plugin, letter.pluginDigest)],
      ["Retries", letter.retryCount],
      ...moreFacts,
    ]),
    attempts(letter.headers?.[HISTORY_HEADER]),
  ];
}

/** @param {unknown} history Any publisher can write this header, so its shape is not trusted. */
function attempts(history) {
  if (!Array.isArray(history)) return null;
  const runs = history.filter((run) => typeof run?.at === "number" && !Number.isNaN(new Date(run.at).getTime()));
  if (runs.length === 0) return null;

  /** @param {unknown} value */
  const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  /** @param {unknown} ms */
  const asDuration = (ms) => typeof ms === "number" && formatDuration(ms);
  return section(
    "Attempts",
    table({
      rows: runs,
      key: (run) => String(run.at),
      columns: [
        { heading: "Reason", kind: "text", cell: (run) => asText(run.reason) },
        { heading: "Run", kind: "number", cell: (run) => asText(run.attempt) },
        { heading: "Took", kind: "number", cell: (run) => asDuration(run["duration-ms"]) },
        { heading: "Ended", kind: "time", cell: (run) => formatTime(run.at) },
      ],
    }),
  );
}

/**
 * @param {Letter} letter
 * @param {Map<string, string>} members These are the letter's fields, as the host wrote them.
 */
const bodyOf = (letter, members) => letter.bodyText ?? letter.bodyBase64 ?? indentJson(members.get("taskInfo") ?? "");

/**
 * @param {Letter} letter
 * @param {Map<string, string>} members
 */
function bodySection(letter, members) {
  const remarks = [
    formatBytes(letter.bodySize),
    letter.bodyBase64 !== null && "binary, as Base64",
    letter.bodyTruncated && "only its start is shown",
  ];
  return section(["Body ", h("small", remarks.filter(Boolean).join(", "))], codeBlock(bodyOf(letter, members)));
}

/** @param {Map<string, string>} members */
function envelope(members) {
  return [fieldSection("Headers", members.get("headers")), fieldSection("Properties", members.get("properties"))];
}

/**
 * @param {string} title
 * @param {string | undefined} json
 */
function fieldSection(title, json) {
  const fields = [...membersOf(json)].filter(([name, value]) => value !== "null" && name !== HISTORY_HEADER);
  if (fields.length === 0) return null;
  return section(title, h("div.verbatim", facts(fields.map(([name, value]) => [name, h("span", unquote(value))]))));
}
