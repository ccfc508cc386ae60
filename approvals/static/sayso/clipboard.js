// Copy buttons. The Clipboard API requires HTTPS or localhost; elsewhere the button is hidden and a click on the
// text selects it.
for (const button of document.querySelectorAll("[data-copy-target]")) {
  button.hidden = !navigator.clipboard;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(document.getElementById(button.dataset.copyTarget).textContent);
    button.textContent = "Copied";
  });
}
