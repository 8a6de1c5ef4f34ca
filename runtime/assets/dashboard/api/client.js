// Sends requests to the host with one token.

/** @import { Path } from "./paths.js" */

/** A request that failed. Its message is in the host's style, with no capital and no full stop. */
export class ApiError extends Error {
  /**
   * @param {number} status This is 0 if no answer came.
   * @param {string} code This is the host's code, or else `no_answer` or `cancelled`.
   * @param {string} message
   */
  constructor(status, code, message) {
    super(message);
    this.status = status;
    this.code = code;
  }

  /** Whether the same request may succeed later. */
  get isTemporary() {
    return this.code === "no_answer" || this.code === "busy" || this.status >= 500;
  }
}

/**
 * Returns a failed request's error. Any other error is a bug, and is thrown again.
 * @param {unknown} error
 */
export function asApiError(error) {
  if (error instanceof ApiError) return error;
  throw error;
}

/** A token's access to the API, for as long as a signal is not aborted. */
export class Client {
  #token;
  #onRefused;

  /**
   * @param {string} token
   * @param {AbortSignal} signal
   * @param {() => void} onRefused This is called when the host does not accept the token.
   */
  constructor(token, signal, onRefused) {
    this.#token = token;
    this.#onRefused = onRefused;
    this.signal = signal;
  }

  /**
   * Returns a client whose requests also end when `signal` is aborted.
   * @param {AbortSignal} signal
   */
  until(signal) {
    return new Client(this.#token, AbortSignal.any([this.signal, signal]), this.#onRefused);
  }

  /**
   * @template Reply
   * @param {Path<Reply>} path
   */
  async get(path) {
    return (await this.send("GET", path)).data;
  }

  /**
   * @template Reply
   * @param {Path<Reply>} path
   * @param {object} body
   */
  async post(path, body) {
    return (await this.send("POST", path, body)).data;
  }

  /**
   * Returns the reply, both parsed and as text. Every failure is thrown as an `ApiError`.
   * @template Reply
   * @param {string} method
   * @param {Path<Reply>} path
   * @param {object} [body] A file is sent as it is, and anything else is sent as JSON.
   * @returns {Promise<{data: Reply, text: string}>}
   */
  async send(method, path, body) {
    let response;
    let text;
    let data;
    try {
      response = await fetch(`api/${path}`, {
        method,
        headers: { ...(this.#token && { authorization: `Bearer ${this.#token}` }), "content-type": "application/json" },
        body: body instanceof File ? body : JSON.stringify(body),
        signal: this.signal,
      });
      text = await response.text();
      this.signal.throwIfAborted();
      data = JSON.parse(text);
    } catch {
      throw this.#unanswered(text === undefined ? undefined : response);
    }
    if (response.ok) return { data, text };
    if (response.status === 401) this.#onRefused();
    if (typeof data?.message !== "string") throw this.#unanswered(response);
    throw new ApiError(response.status, data.code, data.message);
  }

  /** @param {Response | undefined} response This is an answer from something else, such as a proxy. */
  #unanswered(response) {
    const isCancelled = this.signal.aborted && this.signal.reason?.name !== "TimeoutError";
    if (isCancelled) return new ApiError(0, "cancelled", "you stopped waiting for the host");
    const message = response ? `the answer (${response.status}) was not from Wharfage` : "the host does not answer";
    return new ApiError(0, "no_answer", message);
  }
}
