// The actions on all the dead letters that match a filter. Each shows a preview from the host and
// sends it back, so the host touches exactly the letters that were counted, or none.

import * as paths from "../api/paths.js";
import { followRetry } from "../app/follow-retry.js";
import { notify } from "../app/notices.js";
import { href, navigate } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { capitalize, plural } from "../lib/format.js";
import { count, facts } from "../widgets/basics.js";
import { table } from "../widgets/table.js";
import { ask } from "./dialog.js";
import { field, input, textOf } from "./fields.js";

/** @import { Query } from "../api/paths.js" */
/** @import { Preview, Processed, Redrive } from "../api/types/letters.js" */
/** @import { QueuePage } from "../app/page.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Form } from "./dialog.js" */

/**
 * @param {string} verb
 * @param {string} queue
 * @param {Preview} preview
 * @param {Child} explanation
 * @returns {Form}
 */
function previewForm(verb, queue, preview, explanation) {
  const scope = facts([
    ["Queue", queue],
    ["Letters", capitalize(preview.description)],
  ]);
  if (preview.count === 0) return { title: `There is no letter to ${verb.toLowerCase()}`, body: scope };
  return { title: `${verb} ${plural(preview.count, "letter")}?`, body: [scope, explanation], confirm: verb };
}

/**
 * @param {QueuePage} page
 * @param {Query} filter
 */
export function retryMatching({ session, queue }, filter) {
  const explanation = h("p", "They all go back at once. To spare a service that has just recovered, redrive them.");
  ask(session, {
    title: "Retry letters",
    prepare: (client) => client.get(paths.preview(queue.name, filter)),
    form: (_values, plan) => previewForm("Retry", queue.name, plan, explanation),
    send: (client, _values, { preview }) => client.post(paths.retry(queue.name, "retryAll"), { filter, preview }),
    done(reply) {
      session.selection.clear();
      void followRetry(session, queue.name, reply);
    },
  });
}

/**
 * @param {QueuePage} page
 * @param {Query} filter
 */
export function archiveMatching({ session, queue }, filter) {
  const explanation = h("p", "Each becomes a file in the archive, and can be restored.");
  ask(session, {
    title: "Archive letters",
    prepare: (client) => client.get(paths.preview(queue.name, filter)),
    form: (_values, plan) => previewForm("Archive", queue.name, plan, explanation),
    send: (client, _values, { preview }) => client.post(paths.remove(queue.name, "archiveAll"), { filter, preview }),
    done(reply) {
      session.selection.clear();
      notify(session, "good", reply.message);
    },
  });
}

/**
 * @param {QueuePage} page
 * @param {Query} filter
 */
export function redrive({ session, queue }, filter) {
  const settings = [
    h("p", "A few go first, and more for as long as they succeed. Letters that arrive meanwhile are left alone."),
    field("Up to this rate", input("rate", { defaultValue: "50/s", required: true })),
    field(
      "Stop when more than this percentage fail again",
      input("maxFailures", { type: "number", defaultValue: "20", min: 0, max: 100, required: true }),
    ),
  ];
  ask(session, {
    title: "Redrive letters",
    prepare: (client) => client.get(paths.preview(queue.name, filter)),
    form: (_values, plan) => previewForm("Redrive", queue.name, plan, settings),
    send: (client, values, { preview }) =>
      client.post(paths.startRedrive(queue.name), {
        filter,
        preview,
        rate: textOf(values, "rate"),
        maxFailurePercent: Number(values.get("maxFailures")),
      }),
    done: () => navigate(href({ queue: queue.name, tab: "redrives" })),
  });
}

/**
 * @param {QueuePage} page
 * @param {Redrive} job
 */
export function cancelRedrive({ session, queue }, job) {
  ask(session, {
    title: "Stop this redrive?",
    form: () => ({
      body: [
        facts([["Letters", capitalize(job.selection)]]),
        h("p", "Letters that it has sent go on. The others stay in the dead-letter queue."),
      ],
      confirm: "Stop the redrive",
    }),
    send: (client) => client.post(paths.cancelRedrive(queue.name, job.id), {}),
    done: (reply) => notify(session, "notice", reply.message),
  });
}

/** @param {QueuePage} page */
export function purge({ session, queue }) {
  const warning = [
    h("p", "They are deleted for good, whatever the list is filtered by. None is archived."),
    field(`Type ${queue.name} to confirm`, input("name")),
  ];
  ask(session, {
    title: "Purge letters",
    prepare: (client) => client.get(paths.preview(queue.name, {})),
    form: (values, plan) => ({
      ...previewForm("Purge", queue.name, plan, warning),
      isDangerous: true,
      obstacle: textOf(values, "name") !== queue.name && "Type the queue's name first.",
    }),
    send: (client, _values, { preview }) =>
      client.send("DELETE", paths.remove(queue.name, "purge"), { confirm: true, preview }),
    done({ data }) {
      session.selection.clear();
      notify(session, "good", data.message);
    },
  });
}

/** @param {QueuePage} page */
export function dryRun({ session, queue }) {
  ask(session, {
    title: `Dry run on ${queue.name}`,
    prepare: (client) => client.post(paths.process(queue.name), { dryRun: true }),
    form: (_values, plan) => ({ body: [planTable(plan), h("p.quiet", "Nothing has changed.")] }),
  });
}

/** @param {QueuePage} page */
export function process({ session, queue }) {
  ask(session, {
    title: `Process ${queue.name}`,
    prepare: (client) => client.post(paths.process(queue.name), { dryRun: true }),
    form: (_values, plan) => ({
      title: `Process ${plural(plan.retriedCount + plan.archivedCount + plan.keptCount, "letter")} of ${queue.name}?`,
      body: [h("p", "Each letter is treated as its category says, whatever the list is filtered by."), planTable(plan)],
      confirm: "Process",
    }),
    send: (client, _values, { preview }) => client.post(paths.process(queue.name), { preview }),
    done(reply) {
      session.selection.clear();
      notify(session, "good", reply.message);
    },
  });
}

/** @param {Processed} plan */
function planTable(plan) {
  const categories = Object.entries(plan.actions).map(([name, counts]) => ({ name, ...counts }));
  const all = { name: "All", retry: plan.retriedCount, archive: plan.archivedCount, keep: plan.keptCount };
  return table({
    rows: [...categories, all],
    key: (row) => row.name,
    columns: [
      { heading: "Category", kind: "title", cell: (row) => (row === all ? h("strong", row.name) : row.name) },
      { heading: "Retry", kind: "number", cell: (row) => count(row.retry) },
      { heading: "Archive", kind: "number", cell: (row) => count(row.archive) },
      { heading: "Keep", kind: "number", cell: (row) => count(row.keep) },
    ],
  });
}
