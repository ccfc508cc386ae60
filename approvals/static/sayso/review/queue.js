// The queue page: opens calls, handles keyboard shortcuts, and selects calls for a batch.
import { registerKeyHandler } from "./keyboard_shortcuts.js";
import { findRow, listActiveRows, refreshQueue, removeStaleRows, showDeferredRows } from "./queue_rows.js";
import { announceMessage, disableControlsTemporarily, findById } from "../live_updates.js";

const DOUBLE_PRESS_GUARD_MS = 450;
const pane = findById("pane");
const mainElement = findById("main");
// The id of the call that is open or loading.
let currentCallId = findById("open-call")?.dataset.callId;
let isDecisionInFlight = false;

const getCallId = (row) => row.id.replace("row-", "");

function setControlsDisabled(isDisabled) {
  for (const controls of pane.querySelectorAll(".controls")) controls.disabled = isDisabled;
}

function openCall(url, { shouldPushHistory = false } = {}) {
  if (isDecisionInFlight) return;
  currentCallId = url.match(/queue\/([\da-f-]{36})/)[1];
  setControlsDisabled(true);
  highlightCurrentRow();
  history[shouldPushHistory ? "pushState" : "replaceState"](null, "", url);
  htmx.ajax("GET", url, { source: pane, target: pane }).catch(() => {});
}

function highlightCurrentRow() {
  document.querySelector("#queue-rows [aria-current]")?.removeAttribute("aria-current");
  findRow(currentCallId)?.querySelector("a").setAttribute("aria-current", "true");
  updateBatchButtons();
}

function openAdjacentCall(direction) {
  showDeferredRows();
  const rows = [...document.querySelectorAll("#queue-rows li")]
    .filter((row) => !row.matches(".stale") || getCallId(row) === currentCallId);
  const row = rows[Math.max(0, rows.indexOf(findRow(currentCallId)) + direction)];
  if (!row || getCallId(row) === currentCallId) return;
  openCall(row.querySelector("a").href);
  removeStaleRows();
  row.scrollIntoView({ block: "nearest" });
}

function updateBatchButtons() {
  const [selectedButton, sameToolLink] = [findById("review-selected"), findById("review-same-tool")];
  if (!selectedButton) return;
  const selectedCount = document.querySelectorAll("#queue-rows :checked").length;
  const tool = findRow(currentCallId)?.dataset.tool;
  const sameToolCount = listActiveRows()
    .filter((row) => row.dataset.tool === tool && row.querySelector("input")).length;
  const url = new URL(sameToolLink.dataset.baseUrl, location);
  url.searchParams.set("tool", tool);
  Object.assign(selectedButton, { hidden: !selectedCount, textContent: `Review ${selectedCount} selected` });
  const countLabel = `${sameToolCount}${findById("next-page-link").hidden ? "" : "+"}`;
  Object.assign(sameToolLink, {
    hidden: selectedCount || sameToolCount < 2,
    href: url,
    textContent: `Review ${countLabel} alike as a batch`,
  });
}

let lastClickedCheckbox;
document.addEventListener("click", (event) => {
  const link = event.target.closest("#queue-rows a, a[data-opens-in-pane]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    mainElement.classList.remove("list-first");
    openCall(link.pathname + location.search, { shouldPushHistory: true });
  } else if (event.target.matches("#queue-rows input")) {
    const checkboxes = [...document.querySelectorAll("#queue-rows input")];
    const rangeBounds = [checkboxes.indexOf(lastClickedCheckbox), checkboxes.indexOf(event.target)]
      .sort((left, right) => left - right);
    if (event.shiftKey && rangeBounds[0] >= 0) {
      for (const checkbox of checkboxes.slice(rangeBounds[0], rangeBounds[1] + 1)) {
        checkbox.checked = event.target.checked;
      }
    }
    lastClickedCheckbox = event.target;
    updateBatchButtons();
  }
});

const isDecision = ({ requestConfig }) => requestConfig?.verb === "post";

// The requested call failed to load, so the displayed call remains the current one.
for (const eventName of ["htmx:sendError", "htmx:timeout", "htmx:responseError"]) {
  pane.addEventListener(eventName, ({ target }) => {
    if (target !== pane) return;
    currentCallId = findById("open-call")?.dataset.callId;
    setControlsDisabled(false);
    highlightCurrentRow();
  });
}

pane.addEventListener("htmx:beforeRequest", ({ detail }) => {
  if (!isDecision(detail)) return;
  isDecisionInFlight = true;
  setControlsDisabled(true);
  detail.xhr.addEventListener("loadend", () => {
    isDecisionInFlight = false;
    setControlsDisabled(false);
  });
});

pane.addEventListener("htmx:afterSwap", ({ detail, target }) => {
  if (target !== pane) {
    const isOutdated = findById("call-updates")?.hasAttribute("data-outdated");
    for (const button of isOutdated ? pane.querySelectorAll(".controls button") : []) {
      button.disabled = button.toggleAttribute("data-outdated", true);
    }
    return;
  }
  const [callForm, confirmation] = [findById("open-call"), findById("decision-confirmation")];
  currentCallId = callForm?.dataset.callId;
  if (isDecision(detail)) {
    disableControlsTemporarily(pane, DOUBLE_PRESS_GUARD_MS);
    showDeferredRows();
    if (confirmation && confirmation.dataset.status !== "pending") findRow(confirmation.dataset.callId)?.remove();
    refreshQueue();
  }
  highlightCurrentRow();
  if (confirmation) removeStaleRows();
  if (isDecision(detail)) findRow(currentCallId)?.scrollIntoView({ block: "nearest" });
  const field = pane.querySelector("#edit-form [aria-invalid]")
    ?? pane.querySelector("#edit-form :is(input, select, textarea)");
  (field ?? pane.querySelector(".pane-scroll")).focus();
  const message = callForm
    ? `Open now: ${callForm.querySelector(".call-header").innerText}`
    : "Nothing more is waiting.";
  announceMessage(`${confirmation?.textContent ?? ""} ${message}`);
});

document.addEventListener("rows-changed", () => {
  const firstRow = listActiveRows().find((row) => row.querySelector("input") || row.dataset.status === "unknown");
  if (!currentCallId && firstRow && pane.checkVisibility() && !document.activeElement.matches("select, input")) {
    pane.addEventListener("htmx:afterSettle", () => disableControlsTemporarily(pane, 1000), { once: true });
    openCall(firstRow.querySelector("a").href);
  }
  highlightCurrentRow();
});

const findVisibleElement = (selector) =>
  [...document.querySelectorAll(selector)].find((element) => element.checkVisibility());
const KEY_HANDLERS = {
  j: () => openAdjacentCall(1),
  k: () => openAdjacentCall(-1),
  x: () => findRow(currentCallId)?.querySelector("input")?.click(),
  b: () => findVisibleElement("#review-selected, #review-same-tool")?.click(),
  o: () => pane.querySelectorAll("details").forEach((details) => { details.open = true; }),
  "?": () => findById("shortcuts-dialog").showModal(),
};

registerKeyHandler((key) => {
  if (Object.hasOwn(KEY_HANDLERS, key)) return void KEY_HANDLERS[key]();
  const control = findVisibleElement(`#pane [data-shortcut="${CSS.escape(key)}"]`);
  if (!control) return false;
  if (control.closest(".controls").disabled) return true;
  return control.matches("textarea") ? control.focus() : control.click();
});

findById("show-shortcuts")?.addEventListener("click", KEY_HANDLERS["?"]);
findById("filters")?.addEventListener("change", ({ currentTarget }) => {
  const activeFilters = [...new FormData(currentTarget)].filter(([, value]) => value);
  location.assign(`${currentTarget.action}?${new URLSearchParams(activeFilters)}`);
});
pane.querySelector(".pane-scroll").focus();
addEventListener("popstate", () => location.reload());
highlightCurrentRow();
findRow(currentCallId)?.scrollIntoView({ block: "nearest" });
