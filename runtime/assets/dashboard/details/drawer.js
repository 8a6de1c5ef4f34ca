// The drawer shows one letter, task, tracker or archive file over a screen. The address says which.

import { NO_DETAIL, currentAddress, href, navigate } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { button } from "../widgets/basics.js";
import { fileDetail, letterDetail } from "./letter.js";
import { taskDetail } from "./task.js";
import { trackerDetail } from "./tracker.js";

/** @import { Page } from "../app/page.js" */
/** @import { Child } from "../lib/dom.js" */

/** @typedef {{kind: string, title: string, actions?: Child, body: Child}} Detail */

export function closeDrawer() {
  const address = currentAddress();
  const closed = href({ ...address, ...NO_DETAIL });
  if (closed !== href(address)) navigate(closed);
}

/** @param {Page} page */
export function drawerContent(page) {
  const detail = detailFor(page);
  if (!detail) return undefined;
  const { letter, task, taskPartner, tracker, file } = page.address;
  return [
    h(
      "div.drawer-header",
      h("div", h("p.quiet", detail.kind), h("h2", { id: "detail-title" }, detail.title)),
      button("Close", closeDrawer, { kind: "plain" }),
      h("div.row", detail.actions),
    ),
    // The key makes each new subject start at the top, with its disclosures closed.
    h("div.drawer-body.stack", { key: href({ letter, task, taskPartner, tracker, file }), tabindex: 0 }, detail.body),
  ];
}

/**
 * @param {Page} page
 * @returns {Detail | undefined}
 */
function detailFor(page) {
  const { address, queue } = page;
  if (address.file) return fileDetail(page);
  if (!queue) return undefined;
  if (address.letter) return letterDetail({ ...page, queue });
  if (address.task) return taskDetail({ ...page, queue });
  return address.tracker ? trackerDetail({ ...page, queue }) : undefined;
}
