// Updates the queue list without shifting rows: appends new rows, and marks removed rows as stale in place.
import { announceMessage, findById, subscribeToPoll } from "../live_updates.js";

const rowList = findById("queue-rows");
const showDeferredButton = findById("show-deferred");
let deferredRows = [];

export const listActiveRows = () => [...(rowList?.querySelectorAll("li:not(.stale)") ?? [])];
export const findRow = (callId) => findById(`row-${callId}`);
export const refreshQueue = () => rowList && htmx.trigger("#queue-poll", "refresh");

export function removeStaleRows() {
  for (const row of rowList?.querySelectorAll(".stale:not(:has([aria-current]))") ?? []) row.remove();
}

function markRowStale(row) {
  row.classList.add("stale");
  row.dataset.version = "";
  row.querySelector("input")?.remove();
  row.querySelector(".call-origin").textContent = "No longer waiting";
}

function updateRow(row, newRow) {
  const checkedInput = row.querySelector(":checked");
  row.className = "";
  Object.assign(row.dataset, newRow.dataset);
  // Keeps the link element, because it may have focus.
  row.querySelector("a").replaceChildren(...newRow.querySelector("a").childNodes);
  if (!checkedInput || !newRow.querySelector("input")) row.firstChild.replaceWith(newRow.firstChild);
}

function mergeRows(responseDocument) {
  const newRowList = responseDocument.getElementById("queue-rows");
  const { lastCallId, version } = newRowList.dataset;
  for (const row of listActiveRows()) {
    const isBeyondPage = lastCallId && row.dataset.status === "pending" && row.id > `row-${lastCallId}`;
    if (!responseDocument.getElementById(row.id) && !isBeyondPage) markRowStale(row);
  }
  const existingRows = [...newRowList.children].filter((row) => findById(row.id));
  const addedRows = [...newRowList.children].filter((row) => !findById(row.id));
  for (const row of existingRows) {
    if (findById(row.id).dataset.version !== row.dataset.version) updateRow(findById(row.id), row);
  }
  deferredRows = rowList.children.length ? addedRows.filter((row) => row.dataset.status === "unknown") : [];
  rowList.append(...addedRows.filter((row) => !deferredRows.includes(row)));
  rowList.dataset.version = version;
  showDeferredButton.hidden = !deferredRows.length;
  showDeferredButton.textContent = `Show ${deferredRows.length} unknown`;
  if (addedRows.length) announceMessage(`New in the list: ${addedRows.length}`);

  const nextPageLink = findById("next-page-link");
  const nextPageUrl = new URL(nextPageLink.href);
  nextPageUrl.searchParams.set("after", lastCallId);
  Object.assign(nextPageLink, { hidden: !lastCallId, href: nextPageUrl });
  rowList.dispatchEvent(new Event("rows-changed", { bubbles: true }));
}

export function showDeferredRows() {
  if (!deferredRows.length) return;
  rowList.prepend(...deferredRows.splice(0));
  showDeferredButton.hidden = true;
}

if (rowList) {
  subscribeToPoll(findById("queue-poll"), () => ({ version: rowList.dataset.version }), mergeRows);
  showDeferredButton.addEventListener("click", () => {
    showDeferredRows();
    rowList.querySelector("a").click();
  });
}
