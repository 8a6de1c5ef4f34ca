// The keyboard's shortcuts. None of them applies while the user is typing, or while a dialog is open.

const TEXT_FIELDS = "textarea, select, input:not([type=checkbox])";

export function listenForShortcuts() {
  addEventListener("keydown", (event) => {
    const { target } = event;
    if (!(target instanceof Element) || event.ctrlKey || event.metaKey || event.altKey) return;
    if (target.matches(TEXT_FIELDS) || document.querySelector("dialog[open]")) return;

    const element = elementFor(event.key, target.closest("tbody tr"));
    if (!(element instanceof HTMLElement)) return;
    event.preventDefault();
    if (event.key === "x") element.click();
    else element.focus();
  });
}

/**
 * Returns the element that a key acts on. Outside a list, the arrow keys scroll as usual.
 * @param {string} key
 * @param {Element | null} row This is the row that has the focus.
 */
function elementFor(key, row) {
  const nextLink = row?.nextElementSibling?.querySelector(".row-link");
  switch (key) {
    case "/":
      return document.querySelector("input[type=search]");
    case "x":
      return row?.querySelector("input[type=checkbox]");
    case "j":
      return row ? nextLink : document.querySelector(".row-link");
    case "ArrowDown":
      return nextLink;
    case "k":
    case "ArrowUp":
      return row?.previousElementSibling?.querySelector(".row-link");
    default:
      return undefined;
  }
}
