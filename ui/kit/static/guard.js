// A double click or tap acts once. Its first half may have removed a row, or turned Send into Stop, so its second half
// is dropped wherever it lands. A button that is meant to be pressed in a run has `data-repeats`.

const [TAP_MS, TAP_PIXELS] = [400, 30]; // not every browser counts taps as it does clicks
let [first, touched] = [null, false];

function guard(event) {
  const near = first && Math.hypot(event.screenX - first.screenX, event.screenY - first.screenY) < TAP_PIXELS;
  if (near && (event.detail > 1 || (touched && event.detail && event.timeStamp - first.timeStamp < TAP_MS))) {
    event.preventDefault();
    event.stopImmediatePropagation();
  } else first = event.target.closest(".html-container button:not([data-repeats])") && event;
}

addEventListener("pointerdown", ({ pointerType }) => (touched = pointerType === "touch"), true);
addEventListener("click", guard, true);
