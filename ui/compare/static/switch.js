// Chooses among the tab's views. board.css shows the one whose radio button is checked.

const STORAGE_KEY = "terrarium.compare.view";

const root = element.querySelector(".view");
root.classList.add("modes");
root.role = "radiogroup";
root.ariaLabel = "View";
root.innerHTML = Object.entries(GIVEN)
  .map(([name, label]) => `<label><input type="radio" name="compare-view" value="${name}">${label}</label>`)
  .join("");

function show(name) {
  const radios = [...root.querySelectorAll("input")];
  const chosen = radios.find((radio) => radio.value === name) ?? radios[0];
  chosen.checked = true;
  remember(STORAGE_KEY, chosen.value);
}

root.addEventListener("change", ({ target }) => show(target.value));
element.closest("#compare-tab").addEventListener("click", ({ target }) => {
  if (target.dataset.show) show(target.dataset.show);
});
watch("value", () => show(props.value));

let saved;
recall(STORAGE_KEY, (name) => (saved = name));
show(props.value || saved);
