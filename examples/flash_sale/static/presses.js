// Makes a double click, a double Enter or a key held down count as one press.

import { byId } from "./draw.js";

const DOUBLE_PRESS_MS = 500; // The usual default of desktop systems.

let last = {};

// Enter in a field arrives here too, as a click on its form's first button.
export function onPress(id, action) {
  byId(id).addEventListener("click", (event) => {
    event.preventDefault();
    const what = JSON.stringify([id, ...[...document.querySelectorAll("input")].map(({ value }) => value)]);
    const repeat = what === last.what && event.timeStamp - last.at < DOUBLE_PRESS_MS;
    last = { what, at: event.timeStamp };
    if (!repeat) action();
  });
}

document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
});
