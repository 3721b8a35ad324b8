// The browser's half of add_panel.py. The field is cleared only once its model is on offer.

const LOST = '<p class="problem" role="alert">The request did not complete. Try again.</p>';
const STORED = "terrarium.workshop.add";

const [root, field, button, outcome] = [".desk", "input", "button", ".outcome"].map((selector) =>
  element.querySelector(selector),
);
let lastId = 0;

function show({ html, done, added }) {
  morphContent(outcome, html);
  button.disabled = field.readOnly = !done;
  if (added) field.value = "";
}

root.addEventListener("submit", (event) => {
  event.preventDefault();
  event.stopPropagation();
  show({ html: "" });
  trigger("submit", { id: ++lastId, source: field.value });
});
root.addEventListener("lost", () => show({ html: LOST, done: true }));
watch("value", () => button.disabled && props.value?.id === lastId && show(props.value));
recall(STORED, (saved) => saved.version === 1 && (field.value = saved.source));
addEventListener("pagehide", () => remember(STORED, { version: 1, source: field.value }));
