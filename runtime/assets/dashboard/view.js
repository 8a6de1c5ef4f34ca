// The view says what the user is looking at. All of it is kept in the URL's fragment, so that any
// view can be shared as a link.

/**
 * The fields of the URL's fragment. A field that is not in the fragment is "".
 * @typedef {object} View
 * @property {string} queue
 * @property {string} tab
 * @property {string} q This is the text in the search box.
 * @property {string} category Only dead letters in this category are listed.
 * @property {string} group Only dead letters in the failure group with this id are listed.
 * @property {string} status Only trackers with this status are listed.
 * @property {string} order Dead letters are listed newest first, unless this is "oldest".
 * @property {string} offset This many rows come before the current page.
 * @property {string} letter The dead letter with this id is open in the drawer.
 */

/**
 * A function that puts a tab's data on the page. Each tab's `load…` function fetches the data and
 * returns one of these, so that main.js can drop a result that has arrived too late.
 * @typedef {() => void} Render
 */

/** The dead letters are the default tab, so the URL has no name for it. */
export const LETTERS_TAB = "";

/** @type {View} */
const EMPTY_VIEW = {
  queue: "",
  tab: LETTERS_TAB,
  q: "",
  category: "",
  group: "",
  status: "",
  order: "",
  offset: "",
  letter: "",
};

/** @returns {View} */
export function currentView() {
  const fields = new URLSearchParams(location.hash.slice(1));
  return { ...EMPTY_VIEW, ...Object.fromEntries(fields) };
}

/**
 * Returns a link to the current view with some fields changed. The link goes back to the first
 * page, unless it sets the offset or opens or closes a letter.
 * @param {Partial<View>} changes
 */
export function hrefWith(changes) {
  const view = currentView();
  if (!("letter" in changes)) view.offset = "";
  const fields = Object.entries({ ...view, ...changes }).filter(([, value]) => value !== "");
  return `#${new URLSearchParams(fields)}`;
}

/**
 * Returns a link to the first page of a tab, with no filter.
 * @param {string} queue
 * @param {string} tab
 */
export const tabHref = (queue, tab) => hrefWith({ ...EMPTY_VIEW, queue, tab });
