// The host's list of problems, each with its cause, its size, its start and a link to the next step.

import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { capitalize, plural, sentence } from "../lib/format.js";
import { link, linkButton, prose, timeAndAge } from "./basics.js";
import { icon, toneIcon } from "./icons.js";
import { pluginHref, queueHref } from "./links.js";

/** @import { Read } from "../api/reader.js" */
/** @import { Overview, Problem } from "../api/types/host.js" */
/** @import { Tone } from "./basics.js" */

/**
 * Sums up the overview in a few words. It says that all is well only if that is known to be so now.
 * @param {Read<Overview>} overview
 * @returns {{tone: Tone, label: string}}
 */
export function verdict({ data, error, isFresh }) {
  if (error?.code === "no_answer") return { tone: "critical", label: "No contact" };
  if (!data && !error) return { tone: "neutral", label: "Checking…" };
  if (!data || !isFresh) return { tone: "warning", label: "State unknown" };

  const [worst] = data.problems;
  const urgentCount = data.problems.filter(isUrgent).length;
  if (worst && urgentCount > 0) return { tone: worst.severity, label: plural(urgentCount, "problem") };
  if (data.warning) return { tone: "warning", label: "State unknown" };
  if (worst) return { tone: "notice", label: plural(data.problems.length, "notice") };
  return { tone: "good", label: "All is well" };
}

/** @param {Problem} problem A notice tells of something that may well be meant, such as a pause. */
export const isUrgent = (problem) => problem.severity !== "notice";

/**
 * Lists the urgent problems and then the notices, each under their own heading.
 * @param {Problem[]} problems
 */
export function problemList(problems) {
  /** @type {[string, Problem[]][]} */
  const sections = [
    ["Needs attention", problems.filter(isUrgent)],
    ["Worth knowing", problems.filter((problem) => !isUrgent(problem))],
  ];
  return sections.map(
    ([title, items]) => items.length > 0 && [h("div.panel-header", h("h2", title)), h("ol", items.map(problemItem))],
  );
}

/** @param {Problem} problem */
function problemItem(problem) {
  const { id, severity, title, cause, advice, size, since, queue } = problem;
  const names = [queue, problem.partner, problem.plugin, problem.route];
  const step = nextStep(problem);
  return h(
    "li.problem",
    { key: id, class: severity },
    h("span.problem-mark", toneIcon(severity), h("span.unseen", `${capitalize(severity)}: `)),
    h(
      "div.problem-text",
      h("h3", capitalize(title, names)),
      h(
        "p.meta",
        size && h("strong", size),
        since && h("span", "since ", timeAndAge(since)),
        queue && h("span", "in ", link(queueHref(queue), queue)),
      ),
      h("p.cause", h("span", sentence(cause, names)), " ", h("span.quiet", prose(advice, names))),
    ),
    step && linkButton(step.href, step.label, icon("arrow")),
  );
}

/** @param {Problem} problem */
function nextStep({ kind, queue, partner, route, plugin, component, waitReason }) {
  const tasks = { queue, tab: "tasks", partner, route };
  switch (kind) {
    case "component":
      return component ? { label: "Open health", href: href({ tab: "health" }) } : undefined;
    case "breaker":
      return { label: "See the held tasks", href: href({ ...tasks, waitReason: "breaker-open" }) };
    case "paused":
      return { label: "See the pause", href: href({ queue, tab: "holds", partner }) };
    case "dead-letters":
      return { label: "See the failures", href: href({ queue, tab: "groups", partner }) };
    case "retrying":
      return { label: "See the retries", href: href({ ...tasks, state: "retrying" }) };
    case "held":
      return { label: "See the held tasks", href: href({ ...tasks, waitReason }) };
    case "overdue":
      return { label: "See the waiting tasks", href: href({ ...tasks, state: "waiting" }) };
    case "failing-version":
      return { label: "See the releases", href: pluginHref(plugin) };
    case "redrive":
      return { label: "See the redrive", href: href({ queue, tab: "redrives" }) };
    default:
      return queue ? { label: "Open the queue", href: queueHref(queue) } : undefined;
  }
}
