// The checkup desk. The server has escaped every finding.

const desk = new Desk({
  mode: "checkup",
  verb: "Check",
  show(results) {
    for (const part of ["verdict", "findings"]) morphContent(element.querySelector(`.${part}`), results[part]);
  },
});
const model = desk.find("[name=model]");
let remote = [];

function showWhetherRemote() {
  const [note, start] = [desk.find(".remote-note"), desk.find('[data-action="start"]')];
  start.disabled = remote.includes(model.value);
  note.hidden = !start.disabled;
}

onModels((offer) => {
  setOptions(model, offer.models, offer.default);
  remote = offer.remote;
  showWhetherRemote();
});
model.addEventListener("change", showWhetherRemote);
watch("value", showWhetherRemote); // a link may choose the model
