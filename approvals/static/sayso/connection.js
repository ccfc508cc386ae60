// Throttles polling in hidden tabs, and displays an error banner when an htmx request fails.
const HIDDEN_TAB_POLL_INTERVAL_MS = 30000;
const errorBanner = document.getElementById("error-banner");
const lastPollTimes = new WeakMap();
// If true, the next successful response clears the banner.
let isErrorTransient = true;

const isPoll = (element) => element.hasAttribute("data-poll");

function showError(message, { isTransient = true, hasSignInLink = false } = {}) {
  isErrorTransient = isTransient;
  if (errorBanner.firstChild?.textContent === message) return;
  errorBanner.replaceChildren(message);
  if (!hasSignInLink) return;
  const href = `${errorBanner.dataset.signInUrl}?next=${encodeURIComponent(location.pathname + location.search)}`;
  errorBanner.append(" ", Object.assign(document.createElement("a"), { href, textContent: "Sign in again" }));
}

document.addEventListener("htmx:configRequest", ({ detail }) => {
  if (isPoll(detail.elt)) detail.timeout = 10000;
  // Signing in again, perhaps in another tab, rotates the CSRF token.
  const csrfToken = document.cookie.match(/(?:^|; )csrftoken=([^;]+)/)?.[1];
  if (csrfToken && detail.verb !== "get") detail.parameters.csrfmiddlewaretoken = csrfToken;
});

document.addEventListener("htmx:beforeRequest", (event) => {
  const { elt: element } = event.detail;
  if (!isPoll(element)) isErrorTransient = true;
  else if (document.hidden && performance.now() - (lastPollTimes.get(element) ?? 0) < HIDDEN_TAB_POLL_INTERVAL_MS) {
    event.preventDefault();
  } else lastPollTimes.set(element, performance.now());
});

// htmx does not swap 4xx responses by default. Swap a form re-rendered with errors, but not an error page.
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (![403, 409, 422].includes(detail.xhr.status) || detail.xhr.responseText.includes('id="error-message"')) return;
  detail.shouldSwap = true;
  detail.isError = false;
});

document.addEventListener("htmx:afterRequest", ({ detail: { xhr, elt: element, successful } }) => {
  if (successful) {
    if (isErrorTransient) errorBanner.replaceChildren();
  } else if (xhr.status === 401) {
    showError("Your session has ended. What you typed is kept.", { hasSignInLink: true });
  } else if (xhr.status) {
    const errorPage = new DOMParser().parseFromString(xhr.responseText, "text/html");
    const message = errorPage.getElementById("error-message")?.textContent
      ?? `Sayso answered with error ${xhr.status}.`;
    showError(message, { isTransient: isPoll(element) });
  }
});

for (const eventName of ["htmx:sendError", "htmx:timeout"]) {
  document.addEventListener(eventName, ({ detail }) => {
    if (!isPoll(detail.elt)) {
      showError("The connection was lost, so that may not have arrived. What you typed is kept.", {
        isTransient: false,
      });
    } else if (isErrorTransient) {
      showError("The connection to Sayso is lost. Trying again. What you typed is kept.");
    }
  });
}

errorBanner.addEventListener("click", ({ target }) => target === errorBanner && errorBanner.replaceChildren());
