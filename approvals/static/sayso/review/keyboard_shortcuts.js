// Single-key shortcuts. They are ignored in text inputs and on key repeat.

const TEXT_INPUT_SELECTOR = "textarea, select, input:not([type=checkbox], [type=radio])";

export function registerKeyHandler(handleKey) {
  document.addEventListener("keydown", (event) => {
    if (event.repeat || event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
    if (document.querySelector("dialog[open]")) return;
    if (event.target.matches(TEXT_INPUT_SELECTOR)) {
      if (event.key === "Escape") event.target.blur();
    } else if (handleKey(getLatinKey(event)) !== false) {
      event.preventDefault();
    }
  });
}

// On a non-Latin layout (Hebrew, Greek, Cyrillic), identifies the key by its physical `code`.
function getLatinKey({ key, code, shiftKey }) {
  return /^[^\x00-\u024f]$/.test(key) && code.startsWith("Key") && !shiftKey ? code.slice(3).toLowerCase() : key;
}
