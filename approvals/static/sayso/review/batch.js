// The batch page: updates the confirm button's label, and totals the amounts of the rows to approve.
import { registerKeyHandler } from "./keyboard_shortcuts.js";
import { findById } from "../live_updates.js";

const form = findById("batch");
const listDropCheckboxes = (root) => [...root.querySelectorAll('[name="drop"]')];

function formatAmount(scaledAmount, decimalPlaces) {
  const digits = (scaledAmount < 0n ? -scaledAmount : scaledAmount).toString().padStart(decimalPlaces + 1, "0");
  const integerPart = BigInt(digits.slice(0, digits.length - decimalPlaces)).toLocaleString("en");
  return (scaledAmount < 0n ? "-" : "") + integerPart + (decimalPlaces ? `.${digits.slice(-decimalPlaces)}` : "");
}

function updateColumnTotal(cell) {
  const sumsByCurrency = new Map();
  for (const row of cell.closest("table").tBodies[0].rows) {
    const scaledAmount = row.cells[cell.dataset.columnIndex].dataset.scaledAmount;
    const isIncluded = scaledAmount && !row.querySelector('[name="drop"]').checked;
    const { currency } = row.dataset;
    sumsByCurrency.set(currency, (sumsByCurrency.get(currency) ?? 0n) + BigInt(isIncluded ? scaledAmount : 0));
  }
  const totals = [...sumsByCurrency].map(
    ([currency, sum]) => `${formatAmount(sum, Number(cell.dataset.decimalPlaces))} ${currency}`.trim(),
  );
  cell.textContent = totals.join("\n");
  return `Total ${cell.dataset.columnName}: ${totals.join(" and ")}`;
}

function updateSummary() {
  const rejectedCount = listDropCheckboxes(form).filter((checkbox) => checkbox.checked).length;
  const approvedCount = listDropCheckboxes(form).length - rejectedCount;
  const label = !rejectedCount ? `Approve ${approvedCount}`
    : approvedCount ? `Approve ${approvedCount}, reject ${rejectedCount}`
    : `Reject ${rejectedCount}`;
  Object.assign(findById("confirm-button"), { textContent: label, className: approvedCount ? "approve" : "danger" });
  findById("totals").textContent = [...form.querySelectorAll("[data-decimal-places]")]
    .map(updateColumnTotal).join(" · ");
}

if (form) {
  form.addEventListener("change", ({ target }) => {
    if (target.matches("[data-drop-all]")) {
      for (const checkbox of listDropCheckboxes(target.closest("table"))) checkbox.checked = target.checked;
    }
    updateSummary();
  });
  form.addEventListener("click", ({ target }) => {
    if (!target.matches("[data-expand-all]")) return;
    for (const details of target.parentNode.nextElementSibling.querySelectorAll("details")) details.open = true;
  });
  // Enter on a checkbox would submit the form, which approves every row that is not dropped.
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches("input") && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
    }
  });
  registerKeyHandler((key) => {
    const checkboxes = listDropCheckboxes(form);
    const index = checkboxes.indexOf(document.activeElement);
    if (key === "x") return checkboxes[index]?.click();
    return key === "j" || key === "k" ? checkboxes[key === "j" ? index + 1 : index - 1]?.focus() : false;
  });
  addEventListener("pageshow", updateSummary);
  updateSummary();
}
