// The training-run desk. The server draws the plot, and has escaped what the models wrote.

// Plain letters, which even a small character table has.
const EXAMPLE =
  "A terrarium is a small garden in a closed glass case. Water rises from the soil by day, gathers on the glass " +
  "and runs back down at night, so the plants can live for years without being watered.";

const desk = new Desk({
  mode: "run",
  verb: "Plot",
  example: EXAMPLE,
  show(results) {
    morphContent(element.querySelector(".step-plot"), results.plot);
    morphContent(element.querySelector(".steps"), results.steps);
  },
});
onModels(({ runs }) => {
  setOptions(desk.find("[name=run]"), runs, runs[0]?.[0]);
  desk.find(".no-runs").hidden = runs.length > 0;
  desk.find(".fields").hidden = desk.find(".entry").hidden = !runs.length;
});
