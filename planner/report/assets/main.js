// Shows the view that the address names.
"use strict";

const table = new Table();
const compare = new Compare();
const player = new Player();
const tabs = [...document.querySelectorAll("nav a")];
const asLeft = new Map(); // each view's scroll position and focus

function showView() {
  const [name, query] = location.hash.slice(1).split("?");
  const view = tabs.some((tab) => tab.dataset.view === name) ? name : "overview";
  const state = Object.fromEntries(new URLSearchParams(query));
  const [before, next] = [document.querySelector("main > section:not([hidden])"), byId(`view-${view}`)];
  const focus = before.contains(document.activeElement) ? document.activeElement : null;
  player.play(false);
  if (next !== before) {
    asLeft.set(before.id, { top: scrollY, focus });
    [before.hidden, next.hidden] = [true, false];
  }
  for (const tab of tabs) {
    tab.setAttribute("aria-current", tab.dataset.view === view ? "page" : "false");
    // The table and the player share their run and filters. The player remembers its own time and camera.
    const shared = [view, tab.dataset.view].every((each) => ["scenarios", "player"].includes(each));
    if (shared || tab.dataset.view === view) tab.href = address(tab.dataset.view, { ...state, t: null, zoom: null, hide: null });
  }
  if (view === "compare") compare.show(state);
  if (view === "scenarios" && table.show(state)) asLeft.delete(next.id);
  if (next !== before) {
    const left = view === "player" ? null : asLeft.get(next.id);
    scrollTo(0, left?.top ?? 0);
    if (focus) left?.focus?.focus({ preventScroll: true });
    if (focus && view === "scenarios") table.focusOn(before.id === "view-player" ? player.state : {});
  }
  if (view === "player") player.show(state, Boolean(focus));
}

byId("curves")?.append(...trainingCharts(REPORT.trainings));
history.scrollRestoration = "manual";
addEventListener("hashchange", showView);
showView();
