// Building the page. Strings only ever become text nodes.

/** @typedef {Node | string | number | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children */
function nodes(children) {
  return children.flatMap((child) => (child || child === 0 ? [child instanceof Node ? child : String(child)] : []));
}

/**
 * @template {HTMLElement} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 */
export function find(id, kind) {
  const element = document.getElementById(id);
  if (!(element instanceof kind)) throw new Error(`the page has no #${id}`);
  return element;
}

/** @param {string} id */
export const part = (id) => find(id, HTMLElement);

/**
 * Replaces what a part holds, unless that would change nothing. A refresh thus leaves selected text
 * alone, and the focus stays on the element of the same id.
 * @param {string} id
 * @param {Child[]} children
 */
export function fill(id, ...children) {
  const target = part(id);
  const next = el("div", {}, ...children);
  target.classList.remove("loading");
  const isSame = (/** @type {Node} */ node, /** @type {number} */ index) =>
    node.isEqualNode(target.childNodes[index] ?? null);
  if (next.childNodes.length === target.childNodes.length && [...next.childNodes].every(isSame)) return;
  const focused = target.contains(document.activeElement) ? document.activeElement?.id : undefined;
  target.replaceChildren(...next.childNodes);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

/** @param {string} id */
export function showLoading(id) {
  part(id).replaceChildren();
  part(id).classList.add("loading");
}

/**
 * @param {string} title
 * @param {Child} [detail]
 */
export const empty = (title, detail) => el("div", { className: "empty" }, el("strong", {}, title), el("p", {}, detail));

/**
 * @param {[heading: Child, className?: string][]} columns
 * @param {{cells: Child[], properties?: Partial<HTMLTableRowElement>}[]} rows
 */
export function table(columns, rows) {
  const heading = columns.map(([name, className = ""]) => el("th", { className, scope: "col" }, name));
  const cell = (/** @type {Child} */ content, /** @type {number} */ index) =>
    el("td", { className: columns[index]?.[1] ?? "", title: typeof content === "string" ? content : "" }, content);
  const body = rows.map(({ cells, properties }) => el("tr", properties, ...cells.map(cell)));
  return el("table", {}, el("thead", {}, el("tr", {}, ...heading)), el("tbody", {}, ...body));
}

/** @param {[string, Child][]} pairs Those with no value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value !== null && value !== undefined);
  return el("dl", {}, ...known.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

const MARKS = { healthy: "●", degraded: "▲", unhealthy: "■" };

/**
 * A status in colour, shape and words.
 * @param {import("./api.js").Status} level
 * @param {string} words
 */
export const status = (level, words) =>
  el("span", { className: `status ${level}` }, el("span", { ariaHidden: "true" }, `${MARKS[level]} `), words);
