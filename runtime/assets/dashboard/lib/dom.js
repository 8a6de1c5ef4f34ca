// Describes elements, and patches the document to match a description.
//
// An element that is described again is kept, so its focus, typed text, open disclosure, scroll
// position and selected text all survive. A string always becomes text, and never markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** @typedef {View | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Children} Child */
/** @typedef {{[index: number]: Child, length: number}} Children An array of children. */

/**
 * An element's attributes and event handlers. These names are special:
 * - `key` identifies the element among its siblings. Without it, the element's position does.
 * - `value` and `checked` are enforced at every patch.
 * - `defaultValue` and `defaultChecked` leave the field to the user.
 * - `style` holds CSS properties.
 * @typedef {{
 *   key?: string,
 *   style?: Record<string, string>,
 *   onclick?: (event: MouseEvent) => void,
 *   oninput?: (event: Event) => void,
 *   onchange?: (event: Event) => void,
 *   onsubmit?: (event: SubmitEvent) => void,
 *   [name: string]: unknown,
 * }} Props
 */

/** The description of an element. */
export class View {
  /**
   * @param {string} selector
   * @param {Props} props
   * @param {Child[]} children
   */
  constructor(selector, props, children) {
    this.selector = selector;
    this.props = props;
    this.children = children;
  }
}

/**
 * Describes an element, as in `h("a.button", { href }, "Open")`.
 * @param {string} selector This is a tag, followed by any classes.
 * @param {Props | Child} [first] The props can be left out.
 * @param {Child[]} children
 */
export function h(selector, first, ...children) {
  const hasProps = typeof first === "object" && first !== null && first.constructor === Object;
  if (hasProps) return new View(selector, /** @type {Props} */ (first), children);
  return new View(selector, {}, [/** @type {Child} */ (first), ...children]);
}

/** @type {WeakMap<Node, string>} */
const identities = new WeakMap();
/** @type {WeakMap<Element, Props>} */
const appliedProps = new WeakMap();

/**
 * Makes an element's children match their description.
 * @param {Element} parent
 * @param {Child} content
 */
export function patch(parent, content) {
  const wanted = identify(content, "", new Map());

  // Removing first leaves the other nodes in place. A node that is moved loses its scroll position.
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const identity = identities.get(node) ?? "";
    if (wanted.has(identity)) kept.set(identity, node);
    else node.remove();
  }

  let next = parent.firstChild;
  for (const [identity, child] of wanted) {
    const node = kept.get(identity) ?? create(child, parent);
    identities.set(node, identity);
    if (child instanceof View) update(node, child);
    else if (node.data !== child) node.data = child;
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * Flattens children, and gives each an identity. A child that is left out keeps its position, so
 * showing or hiding it does not disturb its siblings.
 * @param {Child} child
 * @param {string} position
 * @param {Map<string, View | string>} found
 */
function identify(child, position, found) {
  if (Array.isArray(child)) {
    child.forEach((item, index) => identify(item, `${position}/${index}`, found));
  } else if (child instanceof View) {
    const { key } = child.props;
    let identity = key === undefined ? `${child.selector} at ${position}` : `${child.selector} key ${key}`;
    while (found.has(identity)) identity += " again";
    found.set(identity, child);
  } else if (child || child === 0) {
    found.set(`text at ${position}`, String(child));
  }
  return found;
}

/**
 * @param {View | string} child
 * @param {Element} parent
 */
function create(child, parent) {
  if (typeof child === "string") return document.createTextNode(child);
  const [tag = ""] = child.selector.split(".");
  const isSvg = tag === "svg" || parent.namespaceURI === SVG_NAMESPACE;
  return isSvg ? document.createElementNS(SVG_NAMESPACE, tag) : document.createElement(tag);
}

/**
 * @param {HTMLElement} element
 * @param {View} view
 */
function update(element, view) {
  const { value, checked, ...props } = view.props;
  const classes = [...view.selector.split(".").slice(1), props.class];
  props.class = classes.filter(Boolean).join(" ") || undefined;

  const before = appliedProps.get(element) ?? {};
  for (const name of Object.keys({ ...before, ...props })) {
    if (props[name] !== before[name]) setProp(element, name, props[name]);
  }
  appliedProps.set(element, props);
  patch(element, view.children);

  // A select can take its value only once it has its options.
  const field = /** @type {HTMLInputElement} */ (element);
  if (value !== undefined && field.value !== value) field.value = String(value);
  if (checked !== undefined) field.checked = Boolean(checked);
}

/**
 * @param {HTMLElement} element
 * @param {string} name
 * @param {unknown} value
 */
function setProp(element, name, value) {
  if (name === "key") return;
  if (name === "style") {
    for (const [property, text] of Object.entries(value ?? {})) element.style.setProperty(property, text);
  } else if (name.startsWith("on") || name.startsWith("default") || name === "indeterminate") {
    Reflect.set(element, name, value ?? null);
  } else if (value === undefined || value === null || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : String(value));
  }
}

/**
 * Runs a change to the document. If the change takes the focus away, the focus goes to the nearest
 * region around the element that had it. It never goes to a neighbour, which the next key would press.
 * @param {() => void} change
 */
export function keepingFocus(change) {
  const candidates = [];
  let element = hasFocus() ? document.activeElement : null;
  while (element) {
    candidates.push(element);
    element = element.parentElement?.closest("[tabindex='-1']") ?? null;
  }
  change();
  if (candidates.length === 0) return;
  for (const candidate of [...candidates, ...document.querySelectorAll("dialog[open] > [tabindex], main")]) {
    if (!hasFocus() && candidate instanceof HTMLElement) candidate.focus({ preventScroll: true });
  }
}

function hasFocus() {
  const element = document.activeElement;
  return element !== null && !element.matches("body, :disabled, dialog:not([open]) *");
}

/**
 * Returns the value of the field that an event came from.
 * @param {Event} event
 */
export const valueOf = (event) => /** @type {HTMLInputElement} */ (event.target).value;
