// The run page: polls for updates. Replaces only changed elements, to preserve expanded details and typed input.
import { restoreDrafts } from "../form_drafts.js";
import { disableControlsTemporarily, findById, subscribeToPoll } from "../live_updates.js";

const pollElement = findById("run-poll");
const entryList = findById("entries");
const getDigest = (entry) => entry.querySelector("[data-digest]")?.dataset.digest;
const getPollParameters = () => ({
  poll_version: pollElement.dataset.pollVersion,
  poll_start_seq: pollElement.dataset.pollStartSeq,
});

function initializeElement(element) {
  htmx.process(element);
  restoreDrafts(element);
}

function replaceIfChanged(oldElement, newElement) {
  if (oldElement.dataset.version === newElement.dataset.version) return;
  const focusedElement = oldElement.contains(document.activeElement) && document.activeElement;
  const forms = [...entryList.querySelectorAll("form")];
  // An entry keeps its height while a form is below it, so that the form's buttons do not move.
  const hasFormBelow = oldElement.parentNode === entryList
    && forms.some((form) => oldElement.compareDocumentPosition(form) === Node.DOCUMENT_POSITION_FOLLOWING);
  if (hasFormBelow && !newElement.querySelector("form")) {
    newElement.style.height = `${oldElement.getBoundingClientRect().height}px`;
  }
  if (oldElement.open && (hasFormBelow || newElement.matches(".is-waiting") || !oldElement.matches(".is-waiting"))) {
    newElement.open = true;
  }
  if (oldElement.matches(".is-waiting") && newElement.matches(".is-waiting")
    && getDigest(oldElement) !== getDigest(newElement)) {
    newElement.classList.add("changed");
    disableControlsTemporarily(newElement, 1500);
  }
  oldElement.replaceWith(newElement);
  initializeElement(newElement);
  if (focusedElement) restoreFocus(focusedElement, newElement);
}

function restoreFocus(oldControl, newElement) {
  const isSameControl = (control) => control.tagName === oldControl.tagName && control.id === oldControl.id
    && control.name === oldControl.name && control.value === oldControl.value;
  const control = [...newElement.querySelectorAll("a[id], button, textarea")].find(isSameControl)
    ?? newElement.querySelector("summary");
  control?.focus({ preventScroll: true });
  control?.setSelectionRange?.(oldControl.selectionStart, oldControl.selectionEnd);
}

function mergeUpdates(responseDocument) {
  const previousState = {
    hasEnded: findById("run-status").matches("[data-ended]"),
    firstForm: entryList.querySelector("form"),
  };
  const isScrolledToBottom = innerHeight + scrollY >= document.body.offsetHeight - 40;
  for (const newElement of [...responseDocument.getElementById("entries").children]) {
    if (findById(newElement.id)) {
      replaceIfChanged(findById(newElement.id), newElement);
    } else {
      entryList.append(newElement);
      disableControlsTemporarily(newElement, 500);
      initializeElement(newElement);
    }
  }
  for (const newElement of [...responseDocument.getElementById("page-fragments").children]) {
    replaceIfChanged(findById(newElement.id), newElement);
  }
  if (!entryList.querySelector("form")) for (const entry of entryList.children) entry.style.height = "";
  Object.assign(pollElement.dataset, responseDocument.getElementById("poll-state").dataset);
  if (isScrolledToBottom && !previousState.firstForm) findById("run-state").scrollIntoView({ block: "nearest" });
  if (!previousState.hasEnded && findById("run-status").matches("[data-ended]")) {
    htmx.trigger(document.body, "run-ended");
  }
}

subscribeToPoll(pollElement, getPollParameters, mergeUpdates);

const linkedElement = findById(location.hash.slice(1));
if (linkedElement?.matches("details")) addEventListener("load", () => { linkedElement.open = true; });
