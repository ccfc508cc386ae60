// Copies a clicked example into the prompt field.
document.addEventListener("click", ({ target }) => {
  if (!target.matches("[data-example]")) return;
  target.form.prompt.value = target.textContent;
  target.form.prompt.focus();
});
