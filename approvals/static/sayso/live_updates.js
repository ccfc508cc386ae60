// Polling and DOM helpers shared by the review pages and the run page.

export const findById = (id) => document.getElementById(id);

export function announceMessage(message) {
  findById("live-region").textContent = message;
}

// Calls `handleUpdate` with the parsed document of each 200 response. A 204 response means no change.
export function subscribeToPoll(pollElement, getParameters, handleUpdate) {
  pollElement.addEventListener("htmx:configRequest", ({ detail }) => {
    for (const [name, value] of Object.entries(getParameters())) detail.parameters[name] = value;
  });
  pollElement.addEventListener("htmx:afterRequest", ({ detail: { xhr } }) => {
    if (xhr.status === 200) handleUpdate(new DOMParser().parseFromString(xhr.responseText, "text/html"));
  });
}

// Disables the buttons in `root` for `durationMs`, so that a click intended for the previous content is ignored.
export function disableControlsTemporarily(root, durationMs) {
  for (const button of root.querySelectorAll(".controls button:not([disabled])")) {
    button.disabled = true;
    setTimeout(() => { button.disabled = button.hasAttribute("data-outdated"); }, durationMs);
  }
}

document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest(".controls button")) event.preventDefault();
}, true);
