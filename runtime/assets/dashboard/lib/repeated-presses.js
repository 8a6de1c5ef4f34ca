// Makes a double click, a double tap or a held Enter key act once.
//
// The first click often changes the page, so the second can land on a different control. It is
// therefore dropped for the whole document, before any control sees it.

const DOUBLE_TAP_MS = 400;
const DOUBLE_TAP_PIXELS = 24;
const CONTROLS = "a, button, select, summary, input[type=checkbox], input[type=radio]";

export function ignoreRepeatedPresses() {
  /** @type {PointerEvent | undefined} */
  let lastPress;
  let isSecondTap = false;

  /** @param {PointerEvent} press */
  const onPointerDown = (press) => {
    isSecondTap = lastPress !== undefined && isDoubleTap(lastPress, press);
    lastPress = press;
  };

  /** @param {MouseEvent} event A click that a key makes has a `detail` of 0. */
  const isRepeated = (event) => event.detail > 1 || (event.detail === 1 && isSecondTap);

  /** @param {MouseEvent} event A double click on text must still select a word. */
  const onMouseDown = (event) => {
    if (isRepeated(event) && isOnControl(event)) event.preventDefault();
  };

  /** @param {MouseEvent} event */
  const onClick = (event) => {
    if (!isRepeated(event)) return;
    event.preventDefault();
    event.stopPropagation();
  };

  /** @param {KeyboardEvent} event */
  const onKeyDown = (event) => {
    if (event.repeat && event.key === "Enter" && !(event.target instanceof HTMLTextAreaElement)) event.preventDefault();
  };

  addEventListener("pointerdown", onPointerDown, { capture: true });
  addEventListener("mousedown", onMouseDown, { capture: true });
  addEventListener("click", onClick, { capture: true });
  addEventListener("keydown", onKeyDown, { capture: true });
}

/**
 * Some browsers count every tap as a first click, so taps are compared by time and place.
 * @param {PointerEvent} first
 * @param {PointerEvent} second
 */
function isDoubleTap(first, second) {
  const distance = Math.hypot(second.clientX - first.clientX, second.clientY - first.clientY);
  const isSoon = second.timeStamp - first.timeStamp < DOUBLE_TAP_MS;
  return second.pointerType === "touch" && isSoon && distance < DOUBLE_TAP_PIXELS;
}

/** @param {Event} event */
const isOnControl = ({ target }) => target instanceof Element && target.closest(CONTROLS) !== null;
