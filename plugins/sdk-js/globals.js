// Sets up the sandbox's globals. bundle.js makes this run before any package can keep a reference to
// one of them.

import { fetch } from "./fetch.js";

globalThis.fetch = fetch;

/** The engine's own class forgets the option `redirect`. */
globalThis.Request = class extends Request {
  /**
   * @param {RequestInfo | URL} input
   * @param {RequestInit} [init]
   */
  constructor(input, init) {
    super(input, init);
    const redirect = init?.redirect ?? Object(input).redirect ?? "follow";
    Object.defineProperty(this, "redirect", { value: redirect });
  }

  clone() {
    return new Request(super.clone(), { redirect: this.redirect });
  }
};
