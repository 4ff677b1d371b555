// Shows the view that the address names.
"use strict";

const table = new Table();
const player = new Player();
const tabs = [...document.querySelectorAll("nav a")];

function showView() {
  const [name, query] = location.hash.slice(1).split("?");
  const view = tabs.some((tab) => tab.dataset.view === name) ? name : "overview";
  const state = Object.fromEntries(new URLSearchParams(query));
  player.play(false);
  const isNew = byId(`view-${view}`).hidden;
  if (!byId("view-scenarios").hidden) table.scrolledTo = scrollY;
  for (const section of document.querySelectorAll("main > section")) section.hidden = section.id !== `view-${view}`;
  for (const tab of tabs) {
    tab.setAttribute("aria-current", tab.dataset.view === view ? "page" : "false");
    // The table and the player share their run and filters.
    const shared = [view, tab.dataset.view].every((each) => ["scenarios", "player"].includes(each));
    if (shared) tab.href = address(tab.dataset.view, state);
  }
  if (view === "scenarios") table.show(state);
  if (isNew) scrollTo(0, view === "scenarios" ? table.scrolledTo : 0);
  if (view === "player") player.show(state);
}

for (const holder of document.querySelectorAll("[data-training]")) {
  for (const { title, lines } of REPORT.trainings[holder.dataset.training].charts) {
    const colored = lines.map((line) => ({ ...line, color: line.name === "val" ? COLORS.runs[0] : "var(--faint)" }));
    holder.append(new Chart({ title, lines: colored.reverse(), format: (value) => brief(value, 3) }).node);
  }
}

history.scrollRestoration = "manual";
addEventListener("hashchange", showView);
showView();
