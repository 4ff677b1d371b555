// What stands around the stage: its legend, the scores, the violations, a traceback and the plots.
"use strict";

const legendKey = (label, color, kind = "") => make("span", { class: `run ${kind}`, style: `--run: ${color}`, title: label }, label);

function showLegend(drives, { stopLines, crosswalks }) {
  const [{ run, color, violations, lights }] = drives;
  const around = drives[1] ? ` around ${run.label}` : "";
  const statuses = [...new Set(lights.status)].sort();
  fill(
    byId("legend"),
    drives.map(runName),
    legendKey("plan", color, "stroke"),
    legendKey("expert", COLORS.expert, "hollow"),
    legendKey("route", COLORS.route, "framed"),
    legendKey(run.mode === "reactive" && drives[1] ? `traffic${around}` : "vehicle", COLORS.kinds[VEHICLE]),
    run.traffic && legendKey(`driven by ${run.traffic}${around}`, COLORS.driven),
    legendKey("pedestrian", COLORS.kinds[PEDESTRIAN]),
    violations.some(({ track }) => track) && legendKey("hit or nearly hit", COLORS.alert),
    stopLines.length > 0 && legendKey("stop line", COLORS.marking, "stroke"),
    crosswalks.length > 0 && legendKey("crosswalk", `${COLORS.marking}90`),
    statuses.map((status) => legendKey(`${LIGHT_NAMES[status]} light`, COLORS.lights[status], "stroke")),
  );
}

function showEgoLight(drive, sample) {
  const light = egoLightAt(drive, sample);
  fill(byId("ego-light"), light && legendKey(`the ego's light is ${LIGHT_NAMES[light.status]}`, COLORS.lights[light.status], "lamp"));
}

function showLayers({ layers, marks }, { hiddenLayers }, onToggle) {
  const isDrawn = (layer) => marks.layer.some((other, mark) => other === layer && marks.kind[mark] <= TEXT);
  const toggle = (name) => {
    const onchange = ({ target }) => {
      hiddenLayers[target.checked ? "delete" : "add"](name);
      onToggle();
    };
    const box = make("input", { type: "checkbox", checked: hiddenLayers.has(name) ? null : "", onchange });
    return make("label", { style: `--run: ${LAYER_COLORS.get(name)}`, title: name }, box, name);
  };
  fill(byId("layers"), layers.map((name, layer) => isDrawn(layer) && toggle(name)));
}

/** A ranking is stored as its lines and then, in the same order, as many texts that have no point. */
function showRanking(drive, stage) {
  const { marks, layers, texts } = drive;
  const isListed = (kind, mark) => kind === TEXT && !marks.points[mark] && !stage.hiddenLayers.has(layers[marks.layer[mark]]);
  const entries = stage.marksOf(drive, TEXT).filter(({ rows }) => !rows.length);
  const pointAt = (line) => () => {
    stage.pointedAt = line;
    stage.draw();
  };
  const list = (layer) => {
    const own = entries.filter((entry) => entry.layer === layer);
    const row = ({ mark }) => {
      const cells = texts[mark].split("\t").map((text) => make("td", {}, text));
      return make("tr", { onpointerenter: pointAt(mark - own.length), onpointerleave: pointAt(null) }, cells);
    };
    const heading = make("tr", {}, [layer, "score", "why"].map((text) => make("th", {}, text)));
    return make("table", { style: `--run: ${LAYER_COLORS.get(layer)}` }, make("thead", {}, heading), make("tbody", {}, own.map(row)));
  };
  stage.pointedAt = null;
  byId("ranking").hidden = !marks.kind.some(isListed);
  fill(byId("ranking"), [...new Set(entries.map(({ layer }) => layer))].map(list));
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
    line(null, run.mode, ({ color }) => drives.length > 1 && runName({ label: "", color })),
    line("total", "Score", (drive) => (drive.row.score == null ? "failed" : fixed(drive.row.score))),
    ...run.metrics.map(metricLine),
  ];
  const notes = row.notes && make("p", { class: "note" }, row.notes);
  fill(byId("scenario-score"), make("div", { class: "names" }, drives.map(runName)), make("table", {}, lines), notes);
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
    until: Math.max(...drives.map((drive) => drive.ego.time.at(-1)), expert.time.at(-1)),
    marks: violations.map(({ sample }) => ego.time[sample]),
    onSeek: (seconds) => jump(nearestIndex(ego.time, seconds)),
  };
  const lineOf = ({ label, color }, x, y) => ({ name: label, color, x, y });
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
