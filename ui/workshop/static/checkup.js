// The checkup desk. The server has escaped every finding.

const desk = new Desk({
  mode: "checkup",
  verb: "Check",
  show(results) {
    for (const part of ["verdict", "findings"]) morphContent(element.querySelector(`.${part}`), results[part]);
  },
});
onModels((offer) => setOptions(desk.find("[name=model]"), offer.models, offer.default));
