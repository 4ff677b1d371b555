// What stands around the stage: its legend, the scores, the violations, a traceback and the plots.
"use strict";

function showLegend(drives) {
  const [{ run, violations }] = drives;
  const key = (label, color, kind = "") => make("span", { class: `run ${kind}`, style: `--run: ${color}`, title: label }, label);
  const around = drives[1] ? ` around ${run.label}` : "";
  fill(
    byId("legend"),
    drives.map((drive) => runName(drive.run)),
    key("plan", run.color, "stroke"),
    key("expert", COLORS.expert, "hollow"),
    key("route", COLORS.route, "framed"),
    key(run.mode === "reactive" && drives[1] ? `traffic${around}` : "vehicle", COLORS.kinds[VEHICLE]),
    run.traffic && key(`driven by ${run.traffic}${around}`, COLORS.driven),
    key("pedestrian", COLORS.kinds[PEDESTRIAN]),
    violations.some(({ track }) => track) && key("hit or nearly hit", COLORS.alert),
  );
}

function showLayers({ layers, marks }, stage) {
  const isDrawn = (layer) => marks.layer.some((other, mark) => other === layer && marks.kind[mark] <= TEXT);
  const toggle = (name, layer) => {
    const onchange = ({ target }) => {
      stage.hiddenLayers[target.checked ? "delete" : "add"](name);
      stage.draw();
    };
    const box = make("input", { type: "checkbox", checked: stage.hiddenLayers.has(name) ? null : "", onchange });
    return make("label", { style: `--run: ${layerColor(layer)}`, title: name }, box, name);
  };
  fill(byId("layers"), layers.map((name, layer) => isDrawn(layer) && toggle(name, layer)));
}

function showScores(drives) {
  const [{ run, row }] = drives;
  const line = (kind, title, cell) =>
    make("tr", { class: kind }, make("th", {}, title), drives.map((drive) => make("td", {}, cell(drive))));
  const metricLine = (metric) =>
    line(null, metric.name, (drive) => {
      const value = drive.row.metrics[drive.run.metrics.findIndex((other) => other.key === metric.key)];
      return [metric.official && `${fixed(value, 2)} `, metricCell(metric, value)];
    });
  const lines = [
    line("names", make("small", {}, run.mode), (drive) => runName(drive.run)),
    line("total", "Score", (drive) => (drive.row.score == null ? "failed" : fixed(drive.row.score))),
    ...run.metrics.map(metricLine),
  ];
  fill(byId("scenario-score"), make("table", {}, lines), row.notes && make("p", { class: "note" }, row.notes));
}

function showViolations({ violations, ego }, jump) {
  const last = ego.time.length - 1;
  const button = ({ sample, what }, attributes, ...children) =>
    make("button", { type: "button", title: what, onclick: () => jump(sample), ...attributes }, ...children);
  const items = violations.map((each) => {
    const time = make("span", { class: "number" }, `${fixed(ego.time[each.sample], 1)} s`);
    return button(each, { class: "case worse" }, time, make("span", {}, each.what, each.track && make("small", {}, `track ${each.track}`)));
  });
  fill(byId("violations"), items.length ? items : make("p", {}, "None."));
  fill(byId("marks"), violations.map((each) => button(each, { style: `left: ${(100 * each.sample) / (last || 1)}%` })));
  byId("scrub").max = last;
}

function showFailure(row) {
  byId("failure").hidden = !row?.traceback;
  byId("failure").querySelector("pre").textContent = row?.traceback ?? "";
  byId("debug-key").textContent = `debug=${row?.token}`;
}

/** Returns the charts. A planner's own values get one each. */
function showPlots(drives, jump) {
  const [{ ego, expert, violations }] = drives;
  const common = {
    marks: violations.map(({ sample }) => ego.time[sample]),
    onSeek: (seconds) => jump(nearestIndex(ego.time, seconds)),
  };
  const lineOf = ({ run }, x, y) => ({ name: run.label, color: run.color, x, y });
  const motion = (title, column, least) => {
    const lines = drives.map((drive) => lineOf(drive, drive.ego.time, drive.ego[column]));
    lines.push({ name: "expert", color: "var(--faint)", dashed: true, x: expert.time, y: expert[column] });
    return new Chart({ title, least, lines, format: (value) => fixed(value, 1), ...common });
  };
  const own = (title) => {
    const having = drives.filter(({ values }) => Object.hasOwn(values, title));
    const lines = having.map((drive) => {
      const [samples, values] = drive.values[title];
      return lineOf(drive, samples.map((sample) => drive.ego.time[sample]), values);
    });
    return new Chart({ title, lines, ...common });
  };
  const titles = new Set(drives.flatMap(({ values }) => Object.keys(values)));
  const charts = [motion("Speed, m/s", "speed", [0, 2]), motion("Acceleration, m/s²", "acceleration", [-1, 1]), ...[...titles].map(own)];
  fill(byId("plots"), charts.map(({ node }) => node));
  return charts;
}
