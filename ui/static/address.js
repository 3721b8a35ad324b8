// Once a link has been read, the address names only the open tab. A reload then returns to that tab, and does not
// apply the link again over what the visitor has done since.

function keepInAddress(tab) {
  const kept = new URLSearchParams([...new URLSearchParams(location.search)].filter(([name]) => name.startsWith("__")));
  if (tab !== "chat") kept.set("tab", tab);
  history.replaceState(null, "", location.pathname + (kept.size ? `?${kept}` : ""));
}

addEventListener("link-read", () => {
  const bar = document.querySelector("#tabs > .tab-wrapper");
  const update = () => keepInAddress(bar.querySelector('[aria-selected="true"]').dataset.tabId);
  new MutationObserver(update).observe(bar, { subtree: true, attributeFilter: ["aria-selected"] });
  update();
});
