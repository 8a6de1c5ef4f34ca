// The one mechanism behind every action. A dialog is in one of these phases:
//
// - preparing: it reads the plan, which is what the action would do now. It goes on to `ready`, or to
//   `unprepared` if that fails.
// - unprepared: it has no current plan. Its button goes back to `preparing`.
// - ready: it shows the plan. Its button goes to `sending`.
// - sending: it waits for the host, and closes only if the host accepts. If the plan no longer holds,
//   it goes back to `preparing`. After any other failure it goes back to `ready`.
//
// The form keeps its elements through all the phases, so nothing that was typed is lost.

import { asApiError } from "../api/client.js";
import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { callout } from "../widgets/basics.js";

/** @import { ApiError, Client } from "../api/client.js" */
/** @import { Session } from "../app/session.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Tone } from "../widgets/basics.js" */

/** With these codes, the host says that it changed nothing, because the plan is out of date. */
const OUTDATED_PLAN_CODES = ["letters_changed", "release_conflict"];

/**
 * What a dialog shows.
 * @typedef {object} Form
 * @property {string} [title] This replaces the question's title.
 * @property {Child} body
 * @property {string} [confirm] This is the label of the button that acts. A report has none.
 * @property {boolean} [isDangerous]
 * @property {string | false} [obstacle] This says why the form cannot be sent as it is.
 */

/**
 * @template Plan, Reply
 * @typedef {object} Question
 * @property {string} title
 * @property {boolean} [isWide]
 * @property {(client: Client) => Promise<Plan>} [prepare]
 * @property {(values: FormData, plan: Plan) => Form} form
 * @property {(client: Client, values: FormData, plan: Plan) => Promise<Reply>} [send]
 * @property {(reply: Reply, values: FormData) => void} [done] This is called once the dialog has closed.
 */

/**
 * Opens a dialog, unless one is open already.
 * @template Plan, Reply
 * @param {Session} session
 * @param {Question<Plan, Reply>} question
 */
export function ask(session, question) {
  session.dialog ??= new Dialog(session, question);
  session.redraw();
}

/** @template Plan, Reply */
export class Dialog {
  /** @type {"preparing" | "unprepared" | "ready" | "sending"} */
  #phase = "ready";
  /** @type {{plan: Plan} | undefined} */
  #prepared;
  /** @type {{tone: Tone, text: string} | undefined} */
  #remark;
  #values = new FormData();
  #hasUnsavedText = false;
  #request = new AbortController();
  #session;
  #question;

  /**
   * @param {Session} session
   * @param {Question<Plan, Reply>} question
   */
  constructor(session, question) {
    this.#session = session;
    this.#question = question;
    if (question.prepare) void this.#prepare();
    else this.#prepared = { plan: /** @type {Plan} */ (undefined) };
  }

  close() {
    this.#request.abort();
    if (this.#session.dialog === this) this.#session.dialog = undefined;
    this.#session.redraw();
  }

  /** @param {KeyboardEvent} event */
  onKeyDown(event) {
    if (event.key !== "Escape") return;
    event.preventDefault();
    if (!event.repeat) this.dismiss();
  }

  /** This first stops a wait, then warns of typed text, and only then closes the dialog. */
  dismiss() {
    if (this.#phase !== "sending" && this.#hasUnsavedText) {
      this.#hasUnsavedText = false;
      this.#show(this.#phase, { tone: "notice", text: "Press Escape again to discard what you have typed." });
    } else {
      this.#cancel();
    }
  }

  #cancel() {
    if (this.#phase === "sending") this.#request.abort();
    else this.close();
  }

  /**
   * @param {"preparing" | "unprepared" | "ready" | "sending"} phase
   * @param {{tone: Tone, text: string}} [remark]
   */
  #show(phase, remark) {
    this.#phase = phase;
    this.#remark = remark;
    this.#session.redraw();
  }

  #newClient() {
    this.#request = new AbortController();
    return this.#session.client.until(this.#request.signal);
  }

  /** @param {{isOutdated?: boolean}} [options] `isOutdated` means that the host refused the earlier plan. */
  async #prepare({ isOutdated = false } = {}) {
    this.#show("preparing");
    try {
      this.#prepared = { plan: /** @type {Plan} */ (await this.#question.prepare?.(this.#newClient())) };
    } catch (error) {
      this.#show("unprepared", { tone: "critical", text: sentence(asApiError(error).message) });
      return;
    }
    const text = "Nothing was done, because things changed while this was open. This is how they stand now.";
    this.#show("ready", isOutdated ? { tone: "warning", text } : undefined);
  }

  /** @param {Plan} plan */
  async #send(plan) {
    const { send, form, done } = this.#question;
    const values = this.#values;
    const { obstacle, confirm } = form(values, plan);
    if (obstacle) this.#show("ready", { tone: "critical", text: obstacle });
    if (obstacle || !confirm || !send) return;

    this.#show("sending");
    let reply;
    try {
      reply = await send(this.#newClient(), values, plan);
    } catch (error) {
      this.#onFailure(asApiError(error));
      return;
    } finally {
      // Even a request that failed may have changed something.
      this.#session.reader.loadAll();
    }
    this.close();
    done?.(reply, values);
  }

  /** @param {ApiError} error */
  #onFailure(error) {
    if (this.#question.prepare && OUTDATED_PLAN_CODES.includes(error.code)) {
      void this.#prepare({ isOutdated: true });
    } else if (error.status === 0) {
      const text = `${sentence(error.message)} It may still finish the action, so check before you try again.`;
      this.#show("ready", { tone: "warning", text });
    } else {
      this.#show("ready", { tone: "critical", text: sentence(error.message) });
    }
  }

  /** @param {Event} event */
  #readValues(event) {
    this.#values = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget));
    this.#session.redraw();
  }

  view() {
    const form = this.#prepared && this.#question.form(this.#values, this.#prepared.plan);
    /** @param {Event} event */
    const oninput = (event) => {
      this.#hasUnsavedText = true;
      this.#readValues(event);
    };
    /** @param {SubmitEvent} event */
    const onsubmit = (event) => {
      event.preventDefault();
      this.#readValues(event);
      if (this.#phase === "unprepared") void this.#prepare();
      else if (this.#phase === "ready" && this.#prepared) void this.#send(this.#prepared.plan);
    };
    const isPreparing = this.#phase === "preparing";
    return h(
      "form.stack",
      { key: this.#question.title, class: this.#question.isWide && "wide", tabindex: -1, oninput, onsubmit },
      h("h2", { id: "ask-title" }, form?.title ?? this.#question.title),
      h("div.stack.dialog-body", form ? form.body : isPreparing && h("p.quiet", { "aria-busy": true }, "Checking…")),
      h("div", { role: "alert" }, this.#remark && callout(this.#remark.tone, this.#remark.text)),
      h("div.row.dialog-buttons", this.#buttons(form)),
    );
  }

  /**
   * Cancel starts with the focus, unless a field asks for it. So a second press of Enter on the button
   * that opened the dialog does no harm.
   * A busy button is only marked as disabled, because a disabled button would lose the focus.
   * @param {Form | undefined} form
   */
  #buttons(form) {
    const isSending = this.#phase === "sending";
    const isReport = form !== undefined && !form.confirm;
    const closeLabel = isReport ? "Close" : "Cancel";
    const cancelProps = { type: "button", autofocus: true, onclick: () => this.#cancel() };
    const confirmProps = {
      class: form?.isDangerous ? "primary danger" : "primary",
      "aria-disabled": this.#phase !== "ready" || Boolean(form?.obstacle),
      "aria-busy": isSending,
    };
    return [
      isSending && h("p.quiet", { role: "status" }, "Waiting for the host…"),
      h("button", cancelProps, isSending ? "Stop waiting" : closeLabel),
      this.#phase === "unprepared"
        ? h("button.primary", "Try again")
        : form?.confirm && h("button", confirmProps, form.confirm),
    ];
  }
}
