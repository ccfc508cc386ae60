// Saves fields that have data-draft-key in sessionStorage, so that they persist across swaps, reloads and sign-ins.
// Also validates the total attachment size, and clicks a form's data-ctrl-enter button on Ctrl-Enter.
const getStorageKey = (field) => `sayso:${field.dataset.draftKey}`;

export function restoreDrafts(root) {
  for (const field of root.querySelectorAll("[data-draft-key]")) {
    field.value ||= sessionStorage.getItem(getStorageKey(field)) ?? "";
  }
}

document.addEventListener("input", ({ target }) => {
  if (target.dataset.draftKey) sessionStorage.setItem(getStorageKey(target), target.value);
});

document.addEventListener("htmx:beforeOnLoad", ({ detail: { elt: element, xhr } }) => {
  if (!element.matches("form") || xhr.status >= 300) return;
  for (const field of element.querySelectorAll("[data-draft-key]")) sessionStorage.removeItem(getStorageKey(field));
});

document.addEventListener("submit", ({ target }) => target.matches("[data-sign-out]") && sessionStorage.clear());
document.addEventListener("htmx:load", ({ target }) => restoreDrafts(target));
restoreDrafts(document);

document.addEventListener("change", ({ target }) => {
  const maxBytes = Number(target.dataset.maxBytes);
  if (!maxBytes) return;
  const totalBytes = [...target.files].reduce((sum, file) => sum + file.size, 0);
  target.setCustomValidity(totalBytes > maxBytes ? `Attachments may add up to ${maxBytes / 2 ** 20} MB at most.` : "");
  target.reportValidity();
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || event.repeat) return;
  const button = event.target.closest("form")?.querySelector("[data-ctrl-enter]");
  if (!button) return;
  event.preventDefault();
  button.click();
});
