// Compare: each mode's runs against the baseline that is chosen for it.
"use strict";

class Compare {
  constructor() {
    this.modes = [...document.querySelectorAll("#view-compare .mode")];
    byId("view-compare").addEventListener("change", () => {
      location.replace(address("compare", { baselines: this.modes.map((mode) => mode.querySelector("select").value).join("-") }));
    });
    this.show({});
  }

  /** A mode whose baseline the address does not name keeps the one it has. */
  show({ baselines = "" }) {
    for (const mode of this.modes) {
      const [select, holder] = [mode.querySelector("select"), mode.querySelector(".compared")];
      select.value = [...select.options].find(({ value }) => baselines.split("-").includes(value))?.value ?? select.value;
      if (holder.dataset.baseline === select.value) continue;
      holder.dataset.baseline = select.value;
      fill(holder, mode.querySelectorAll("template")[select.selectedIndex].content.cloneNode(true));
      for (const scatter of holder.querySelectorAll(".scatter")) scatter.append(dotsOf({ ...scatter.dataset, sort: "change" }));
    }
  }
}

function dotsOf(state) {
  const dot = ({ row, other, change }) => {
    const [before, after] = [countedScore(other), countedScore(row)];
    const { log, token } = row;
    const link = row.replay ? address("player", { ...state, log, token }) : address("scenarios", { ...state, search: token });
    const look = { class: outcomeOf(change), cx: 200 * before, cy: 200 - 200 * after, r: 3.5 };
    const title = make("title", {}, `${row.type}: ${fixed(before)} to ${fixed(after)}`);
    return make("circle", { ...look, onclick: () => (location.hash = link) }, title);
  };
  return make("g", {}, listScenarios(state).entries.filter(({ change }) => change != null).map(dot));
}
