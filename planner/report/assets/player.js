// The player: a clock, and the controls, plots and lists that follow it.
"use strict";

class Player {
  constructor() {
    this.stage = new Stage(byId("stage"), () => byId("follow").setAttribute("aria-pressed", this.stage.following));
    const actions = {
      play: () => this.play(!this.playing),
      "zoom-in": () => this.stage.zoom(1.4),
      "zoom-out": () => this.stage.zoom(1 / 1.4),
      follow: () => this.stage.follow(!this.stage.following),
      previous: () => this.turnPage(-1),
      next: () => this.turnPage(1),
      swap: () => this.drives?.[1] && this.go({ run: this.state.against, against: this.drives[0].run.place }),
    };
    for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
    byId("scrub").addEventListener("input", ({ target }) => this.jump(target.valueAsNumber));
    byId("player-against").addEventListener("change", ({ target }) => {
      target.blur();
      this.go({ against: target.value });
    });
    const keys = {
      " ": actions.play,
      arrowleft: (far) => this.jump(this.sample - (far ? 10 : 1)),
      arrowright: (far) => this.jump(this.sample + (far ? 10 : 1)),
      home: () => this.jump(0),
      end: () => this.jump(Infinity),
      v: (back) => this.jumpToViolation(back),
      "+": actions["zoom-in"],
      "=": actions["zoom-in"],
      "-": actions["zoom-out"],
      f: actions.follow,
      p: actions.previous,
      n: actions.next,
      s: actions.swap,
      escape: () => (location.hash = address("scenarios", this.state)),
    };
    document.addEventListener("keydown", (event) => {
      const action = keys[event.key.toLowerCase()];
      const isForBrowser = event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select");
      if (!action || isForBrowser || byId("view-player").hidden) return;
      event.preventDefault();
      action(event.shiftKey);
    });
  }

  go(changes) {
    location.replace(address("player", { ...this.state, ...changes }));
  }

  turnPage(step) {
    const row = this.rows[this.place + step];
    if (row) this.go({ log: row.log, token: row.token });
  }

  async show(state) {
    const { run, against, entries } = listScenarios(state);
    const rows = entries.map((entry) => entry.row).filter((row) => row.replay);
    const row = run.rowOf.get(keyOf(state)) ?? rows[0];
    if (!row?.replay) {
      location.replace(address("player", { run: REPORT.runs.find((other) => other.rows.some((each) => each.replay)).place }));
      return;
    }
    const resumeAt = this.drives && keyOf(this.drives[0].row) === keyOf(row) ? this.seconds : 0;
    const shown = (this.state = { ...state, log: row.log, token: row.token });
    Object.assign(this, { rows, place: rows.indexOf(row), drives: null });
    const peers = peersOf(run).filter((other) => other.rowOf.get(keyOf(row))?.replay);
    const runs = peers.includes(against) ? [run, against] : [run];
    this.showHeading(row, peers, runs[1]);
    try {
      const drives = await Promise.all(runs.map((each) => loadDrive(each, each.rowOf.get(keyOf(row)))));
      const map = await loadFile(drives[0].map);
      if (this.state !== shown) return; // another scenario was asked for meanwhile
      this.drives = drives;
      this.stage.load(drives, map);
      this.showScores(drives);
      this.showViolations(drives[0]);
      this.showPlots(drives);
      this.seek(resumeAt);
    } catch (error) {
      if (this.state !== shown) return;
      this.drives = null;
      this.stage.load(null);
      for (const id of ["legend", "scenario-score", "violations", "marks", "plots"]) fill(byId(id));
      this.caption(error.message);
    }
  }

  showHeading(row, peers, against) {
    fill(byId("scenario-name"), row.type, make("small", {}, make("code", {}, row.token), ` ${row.log}`));
    offerPeers(byId("player-against"), peers, against);
    byId("swap").hidden = !against;
    byId("scenario-place").textContent = `${this.place < 0 ? "–" : this.place + 1} of ${this.rows.length}`;
    byId("previous").disabled = this.place <= 0;
    byId("next").disabled = this.place === this.rows.length - 1;
    byId("gif-command").textContent = `planner report RUN gif=${row.token}`;
  }

  showScores(drives) {
    const [{ run, row }] = drives;
    const key = (label, color, kind = "") => make("span", { class: `run ${kind}`, style: `--run: ${color}` }, label);
    fill(
      byId("legend"),
      drives.map((drive) => runName(drive.run)),
      key("expert", COLORS.expert, "hollow"),
      key(drives[1] && run.mode === "reactive" ? `traffic around ${run.label}` : "vehicle", COLORS.kinds[VEHICLE]),
      key("pedestrian", COLORS.kinds[PEDESTRIAN]),
    );
    const line = (kind, title, cell) =>
      make("tr", { class: kind }, make("th", {}, title), drives.map((drive) => make("td", {}, cell(drive))));
    const metricLine = (metric) =>
      line(null, metric.name, (drive) => {
        const value = drive.row.metrics[drive.run.metrics.findIndex((other) => other.key === metric.key)];
        return [metric.official && `${fixed(value, 2)} `, metricCell(metric, value)];
      });
    const lines = [
      line("names", make("small", {}, run.mode), (drive) => runName(drive.run)),
      line("total", "Score", (drive) => fixed(drive.row.score)),
      ...run.metrics.map(metricLine),
    ];
    fill(byId("scenario-score"), make("table", {}, lines), row.notes && make("p", { class: "note" }, row.notes));
  }

  showViolations({ violations, ego }) {
    const last = ego.time.length - 1;
    const button = ({ sample, what }, attributes, ...children) =>
      make("button", { type: "button", title: what, onclick: () => this.jump(sample), ...attributes }, ...children);
    const items = violations.map((each) => {
      const time = make("span", { class: "number" }, `${fixed(ego.time[each.sample], 1)} s`);
      return button(each, { class: "case worse" }, time, make("span", {}, each.what));
    });
    fill(byId("violations"), items.length ? items : make("p", {}, "None."));
    fill(byId("marks"), violations.map((each) => button(each, { style: `left: ${(100 * each.sample) / (last || 1)}%` })));
    byId("scrub").max = last;
  }

  showPlots(drives) {
    const [{ ego, expert, violations }] = drives;
    const chart = (title, column, least) =>
      new Chart({
        title,
        least,
        lines: [
          ...drives.map((drive) => ({ name: drive.run.label, color: drive.run.color, x: drive.ego.time, y: drive.ego[column] })),
          { name: "expert", color: "var(--faint)", dashed: true, x: expert.time, y: expert[column] },
        ],
        marks: violations.map(({ sample }) => ego.time[sample]),
        format: (value) => fixed(value, 1),
        onSeek: (seconds) => this.jump(nearestIndex(ego.time, seconds)),
      });
    this.charts = [chart("Speed, m/s", "speed", [0, 2]), chart("Acceleration, m/s²", "acceleration", [-1, 1])];
    fill(byId("plots"), this.charts.map(({ node }) => node));
  }

  caption(text) {
    Object.assign(byId("caption"), { textContent: text, hidden: !text });
  }

  seek(seconds) {
    const [drive] = this.drives;
    const end = drive.ego.time.at(-1);
    this.seconds = clamp(seconds, 0, end);
    byId("scrub").value = this.sample = momentOf(drive.ego, this.seconds).sample;
    byId("clock").textContent = `${fixed(this.seconds, 1)} / ${fixed(end, 1)} s`;
    const away = ({ sample }) => Math.abs(sample - this.sample);
    this.caption(alertsAt(drive, this.seconds).sort((a, b) => away(a) - away(b))[0]?.what ?? "");
    this.charts.forEach((chart) => chart.read(this.seconds));
    this.stage.draw(this.seconds);
  }

  jump(sample) {
    if (!this.drives) return;
    const { time } = this.drives[0].ego;
    this.play(false);
    this.seek(time[clamp(sample, 0, time.length - 1)]);
  }

  jumpToViolation(back) {
    const samples = this.drives?.[0].violations.map(({ sample }) => sample) ?? [];
    const sample = back
      ? (samples.findLast((other) => other < this.sample) ?? samples.at(-1))
      : (samples.find((other) => other > this.sample) ?? samples[0]);
    if (sample !== undefined) this.jump(sample);
  }

  play(playing) {
    cancelAnimationFrame(this.frame);
    this.playing = playing && Boolean(this.drives);
    byId("play").setAttribute("aria-label", this.playing ? "Pause" : "Play");
    if (!this.playing) return;
    const end = this.drives[0].ego.time.at(-1);
    if (this.seconds >= end) this.seek(0);
    const tick = (before) => (now) => {
      this.seek(this.seconds + ((now - (before ?? now)) / 1000) * byId("rate").value);
      if (this.seconds >= end) this.play(false);
      else this.frame = requestAnimationFrame(tick(now));
    };
    this.frame = requestAnimationFrame(tick(null));
  }
}
