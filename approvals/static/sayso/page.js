// Entry point of every page: menus, confirmation dialogs and the queue count.
import "./connection.js";
import "./timestamps.js";
import "./form_drafts.js";

document.addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
});

document.addEventListener("keydown", (event) => {
  const menu = document.querySelector(".menu[open]");
  if (event.key !== "Escape" || !menu) return;
  menu.open = false;
  menu.querySelector("summary").focus();
});

document.addEventListener("submit", (event) => {
  const confirmMessage = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
  if (!confirmMessage || confirm(confirmMessage)) return;
  event.preventDefault();
  event.stopPropagation();
}, true);

document.addEventListener("htmx:load", ({ target }) => {
  const queueCountLabel = target.dataset.queueCount;
  if (queueCountLabel === undefined) return;
  const countBadge = document.getElementById("queue-count");
  if (countBadge) countBadge.textContent = queueCountLabel;
  document.title = (queueCountLabel ? `(${queueCountLabel}) ` : "") + document.title.replace(/^\(\d+\+?\) /, "");
});
