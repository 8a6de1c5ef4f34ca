// A session is everything that belongs to one sign-in. No other module keeps a reply, a selection
// or a result, so ending the session forgets them all, and aborts every request.

import { Client } from "../api/client.js";
import * as paths from "../api/paths.js";
import { Reader } from "../api/reader.js";
import { FIRST_PAGE, NO_DETAIL, currentAddress, href, isTyping } from "../lib/address.js";

/** @import { Dialog } from "../dialogs/dialog.js" */
/** @import { Notice } from "./notices.js" */

const TICK_MS = 1000;
const HIDDEN_INTERVAL_MS = 30_000;
const TYPING_DELAY_MS = 200;

export class Session {
  /** Whether the host has ever accepted the token. */
  wasAccepted = false;
  isLive = true;
  /** Whether the navigation is unfolded on a narrow screen. */
  isMenuOpen = false;
  /** The navigation stays on this queue while a screen is about no queue. */
  lastQueue = "";
  /**
   * These are the selected rows of the current list, by key. A row stays selected when newer rows
   * push it to another page.
   * @type {Map<string, any>}
   */
  selection = new Map();
  /** @type {Notice[]} */
  notices = [];
  /** @type {Dialog<any, any> | undefined} */
  dialog;

  #controller = new AbortController();
  #address = currentAddress();
  #isDrawPending = false;
  #timer;
  #draw;

  /**
   * @param {string} token
   * @param {{draw: (session: Session) => void, onRefused: () => void}} listeners
   */
  constructor(token, { draw, onRefused }) {
    this.#draw = draw;
    this.client = new Client(token, this.#controller.signal, onRefused);
    this.reader = new Reader(this.client, () => this.redraw());
    this.#timer = setInterval(() => this.#tick(), TICK_MS);
  }

  end() {
    this.#controller.abort();
    clearInterval(this.#timer);
  }

  /** Draws the page once the current code has finished. An ended session draws nothing. */
  redraw() {
    if (this.#isDrawPending) return;
    this.#isDrawPending = true;
    queueMicrotask(() => {
      this.#isDrawPending = false;
      if (this.#controller.signal.aborted) return;
      this.reader.track(() => this.#draw(this), isTyping() ? TYPING_DELAY_MS : 0);
    });
  }

  onAddressChange() {
    const before = this.#address;
    const after = currentAddress();
    this.#address = after;

    // A selection belongs to one list under one filter.
    const anyPage = { ...FIRST_PAGE, ...NO_DETAIL, order: "" };
    if (href({ ...before, ...anyPage }) !== href({ ...after, ...anyPage })) this.selection.clear();

    const fields = /** @type {const} */ (["queue", "tab", "offset", "after"]);
    if (fields.some((field) => before[field] !== after[field])) scrollTo(0, 0);
    this.isMenuOpen = false;
    this.redraw();
  }

  /** Each tick also draws the page, because ages and countdowns change without any reply. */
  #tick() {
    if (document.hidden) {
      // The title of a tab in the background shows the number of problems.
      if (this.isLive) this.reader.loadIfOlder(paths.overview, HIDDEN_INTERVAL_MS);
      return;
    }
    this.reader.loadDue(this.isLive);
    this.redraw();
  }
}
