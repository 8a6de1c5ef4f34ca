// Creates, finds and updates elements. A string always becomes a text node, and never markup.

/**
 * The content of an element. `null`, `undefined`, `false` and "" are left out, so a child can be
 * written as `condition && el(…)`.
 * @typedef {Node | string | number | null | undefined | false} Child
 */

/**
 * Creates an element with these properties and children.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(String(child));
  }
  return element;
}

/**
 * Returns the element with this id, and throws if the page has no such element of this type.
 * @template {HTMLElement} Type
 * @param {string} id
 * @param {new () => Type} type
 */
export function typedById(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * Returns the element with this id, and throws if the page has none.
 * @param {string} id
 */
export const byId = (id) => typedById(id, HTMLElement);

/**
 * Replaces the children of the element with this id, unless the new ones look the same. A refresh
 * that changes nothing therefore leaves selected text alone. If the focused element is replaced,
 * the focus moves to the new element that has the same id.
 * @param {string} id
 * @param {Child[]} children
 */
export function setContent(id, ...children) {
  const target = byId(id);
  const replacement = el("div", {}, ...children);
  target.classList.remove("loading");
  if (haveEqualChildren(target, replacement)) return;

  const focusedId = target.contains(document.activeElement) ? document.activeElement?.id : undefined;
  target.replaceChildren(...replacement.childNodes);
  if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
}

/**
 * @param {Node} first
 * @param {Node} second
 */
function haveEqualChildren(first, second) {
  if (first.childNodes.length !== second.childNodes.length) return false;
  return [...first.childNodes].every((node, index) => node.isEqualNode(second.childNodes.item(index)));
}

/**
 * Empties the element with this id, and shows a placeholder until `setContent` fills it again.
 * @param {string} id
 */
export function showLoading(id) {
  const target = byId(id);
  target.replaceChildren();
  target.classList.add("loading");
}
