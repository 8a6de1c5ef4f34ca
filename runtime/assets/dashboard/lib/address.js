// The address says what the user is looking at: the screen, its search and filters, and what is
// open in the drawer. Nothing else keeps that state, so Back and a shared link always agree with the page.

const LABEL_PREFIX = "label.";
const SIGN_OUTS_STORAGE_KEY = "wharfage-sign-outs";

/** These fields choose what the drawer shows. `taskPartner` tells two tasks with one id apart. */
export const NO_DETAIL = { letter: "", task: "", taskPartner: "", tracker: "", file: "" };

/** These fields choose a page of a list. */
export const FIRST_PAGE = { offset: "", after: "" };

const NO_FILTER = {
  q: "",
  since: "",
  until: "",
  partner: "",
  taskType: "",
  route: "",
  plugin: "",
  category: "",
  group: "",
  state: "",
  waitReason: "",
  status: "",
  id: "",
};

const EMPTY = { queue: "", tab: "", ...NO_FILTER, order: "", period: "", ...FIRST_PAGE, ...NO_DETAIL };

/**
 * The fields of the URL's fragment. A field that is not in the fragment is "".
 * @typedef {typeof EMPTY & {[label: `label.${string}`]: string}} Address
 */
/** @typedef {Extract<keyof Address, string>} Field */
/** @typedef {{[field in Field]?: string | null}} Fields */

let onChange = () => {};
/** This is the field in which the user is typing. All of its keystrokes share one entry of the history. */
let typedField = "";

/** @returns {Address} */
export const currentAddress = () => ({ ...EMPTY, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) });

/**
 * Returns a link to an address that has only these fields.
 * @param {Fields} fields
 */
export function href(fields) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(fields)) {
    if (value) query.set(name, value);
  }
  return `#${query}`;
}

/**
 * Returns a link to the first page of the current screen, with some fields changed.
 * @param {Fields} changes
 */
export const hrefWith = (changes) => href({ ...currentAddress(), ...FIRST_PAGE, ...changes });

/**
 * Returns a link to the current screen with no filter.
 * @param {Address} address
 */
export const unfilteredHref = ({ queue, tab, order }) => href({ queue, tab, order });

/** @param {Address} address */
export function isFiltered(address) {
  return Object.entries(address).some(([name, value]) => value && (name in NO_FILTER || name.startsWith(LABEL_PREFIX)));
}

/**
 * @param {string} name
 * @returns {`label.${string}`}
 */
export const labelField = (name) => `${LABEL_PREFIX}${name}`;

/**
 * Returns the value that each label is filtered by.
 * @param {Address} address
 * @returns {Record<string, string>}
 */
export function labelsOf(address) {
  const fields = Object.entries(address).filter(([name, value]) => name.startsWith(LABEL_PREFIX) && value.trim());
  return Object.fromEntries(fields.map(([name, value]) => [name.slice(LABEL_PREFIX.length), value.trim()]));
}

/**
 * @param {string} link
 * @param {{replace?: boolean}} [options]
 */
export function navigate(link, { replace = false } = {}) {
  typedField = "";
  write(link, replace);
}

/**
 * Copies a keystroke into the address.
 * @param {Field} field
 * @param {string} text
 */
export function typeInto(field, text) {
  const isSameEdit = typedField === field;
  typedField = field;
  write(hrefWith({ [field]: text }), isSameEdit);
}

/** Makes the next keystroke start a new entry of the history. */
export function finishTyping() {
  typedField = "";
}

export const isTyping = () => typedField !== "";

/**
 * @param {string} link
 * @param {boolean} replace
 */
function write(link, replace) {
  const state = { signOuts: signOutCount() };
  if (replace) history.replaceState(state, "", link);
  else history.pushState(state, "", link);
  onChange();
}

const signOutCount = () => Number(sessionStorage.getItem(SIGN_OUTS_STORAGE_KEY));

/**
 * Clears the address. A page cannot delete the earlier entries of its history, so each entry has
 * the number of sign-outs before it, and is cleared if Back reaches it after another.
 */
export function forgetAddresses() {
  sessionStorage.setItem(SIGN_OUTS_STORAGE_KEY, String(signOutCount() + 1));
  navigate(location.pathname, { replace: true });
}

/** @param {() => void} listener This is called after every change of the address. */
export function listenToAddress(listener) {
  const arrive = () => {
    const isForgotten = history.state?.signOuts < signOutCount();
    navigate(isForgotten ? location.pathname : location.href, { replace: true });
  };
  arrive();
  onChange = listener;
  // A browser sends this event for a link to a fragment too.
  addEventListener("popstate", arrive);
}
