// The browser's half of copy_link.py. The link is shown too, since Safari only copies in direct answer to a click.

const root = element.querySelector(".copy-link");
root.innerHTML = `${iconButton("link", "Copy link", { showLabel: true })}
  <input class="text-box link" readonly hidden aria-label="Link to this setup">
  <p class="problem" role="alert" hidden></p>`;
const [button, field, problem] = root.children;
button.title = "A link that opens this tab with these models, settings and prompt";

button.addEventListener("click", () => {
  trigger("click", { prompt: props.prompt_selector && document.querySelector(props.prompt_selector)?.value });
});
field.addEventListener("blur", () => (field.hidden = true));

watch("value", () => {
  const { query, refusal } = props.value;
  [field.hidden, problem.hidden, problem.textContent] = [!query, !refusal, refusal];
  if (!query) return;
  field.value = linkTo(query);
  field.focus();
  field.select();
  copyText(field.value, button);
});
