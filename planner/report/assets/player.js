// The player: a clock, and the controls that set it.
"use strict";

const canPlay = (run) => run.rows.some((row) => row.replay);

function whyNothingPlays({ run: place, token }, run, row, matches) {
  if (!REPORT.runs[place]) return `This report has no run ${place}.`;
  if (row) return `${run.label} has no rollout of this scenario.`;
  if (matches.length > 1) return `Several logs have a scenario ${token}. Choose it in the table.`;
  if (token) return `${run.label} has no such scenario: ${token}.`;
  return canPlay(run) ? "No scenario that passes the table's filters can be played." : `${run.label} has no rollouts.`;
}

class Player {
  constructor() {
    this.stage = new Stage(byId("stage"), () => {
      byId("follow").setAttribute("aria-pressed", this.stage.following);
      this.noteAddress();
    });
    const actions = {
      play: () => this.play(!this.playing),
      "zoom-in": () => this.stage.zoom(1.4),
      "zoom-out": () => this.stage.zoom(1 / 1.4),
      follow: () => this.stage.follow(!this.stage.following),
      previous: () => this.turnPage(-1),
      next: () => this.turnPage(1),
      swap: () => !byId("swap").hidden && this.go({ swap: this.state.swap ? null : 1 }),
    };
    for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
    // A click leaves the focus where it is, so that Space still plays and does not press the button again.
    byId("view-player").addEventListener("mousedown", (event) => event.target.closest("button") && event.preventDefault());
    byId("scrub").addEventListener("input", ({ target }) => this.jump(target.valueAsNumber));
    byId("player-against").addEventListener("change", ({ target }) => this.go({ against: target.value, swap: null }));
    byId("player-run").addEventListener("change", ({ target }) => this.go({ run: target.value, swap: null }));
    for (const type of ["pointermove", "pointerleave"]) {
      byId("stage").addEventListener(type, ({ offsetX, offsetY }) => {
        const track = type === "pointermove" ? this.stage.trackAt(offsetX, offsetY) : undefined;
        Object.assign(byId("hovered"), { textContent: `track ${track}`, hidden: track === undefined });
        byId("hovered").style.translate = `${offsetX + 12}px ${offsetY + 12}px`;
      });
    }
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
      escape: () => (location.hash = address("scenarios", { ...this.state, t: null, zoom: null, hide: null })),
    };
    // A menu that has the focus keeps the up and down keys, and Enter.
    document.addEventListener("keydown", (event) => {
      const action = keys[event.key.toLowerCase()];
      const isForBrowser = event.ctrlKey || event.metaKey || event.altKey || (event.key === " " && event.target.matches("button, [type=checkbox]"));
      if (!action || isForBrowser || byId("view-player").hidden) return;
      event.preventDefault();
      action(event.shiftKey);
    });
  }

  go(changes) {
    location.replace(address("player", { ...this.state, ...this.view, ...changes }));
  }

  turnPage(step) {
    const row = this.rows?.[this.place + step];
    if (row) this.go({ log: row.log, token: row.token, t: null });
  }

  /** The time, the zoom and the hidden layers, as the address holds them. What is usual is left out. */
  get view() {
    const { scale, hiddenLayers } = this.stage;
    const zoom = Number((scale / Stage.SCALE).toPrecision(3));
    return {
      t: this.drives && this.seconds ? this.seconds.toFixed(2) : null,
      zoom: zoom === 1 ? null : zoom,
      hide: [...hiddenLayers].join("\t"), // which no name contains
    };
  }

  /** `swap` changes which run is shown first, and leaves the list of scenarios as it is. */
  async show(asked, hadFocus) {
    this.hash = location.hash;
    const state = { run: String(REPORT.runs.find(canPlay).place), ...asked };
    const { run, against, entries } = listScenarios(state);
    const rows = entries.map((entry) => entry.row).filter((row) => row.replay);
    const named = run.rows.filter((row) => row.token === state.token?.toLowerCase() || row.token === state.token);
    const matches = state.token ? named.filter((row) => !state.log || row.log === state.log) : rows.slice(0, 1);
    const row = REPORT.runs[state.run] && matches.length === 1 ? matches[0] : undefined;
    // A scenario that was left goes on where it was, even if the address had not caught up.
    const resumes = this.drives && row === this.row && [undefined, this.state.t ?? undefined].includes(state.t);
    const seconds = resumes ? this.seconds : Number(state.t) || 0;
    if (Number(state.zoom) > 0) this.stage.scale = clamp(Stage.SCALE * state.zoom, 1, 80);
    if (state.hide) this.stage.hiddenLayers = new Set(state.hide.split("\t"));
    const shown = (this.state = row ? { ...state, log: row.log, token: row.token } : state);
    Object.assign(this, { row, rows, place: rows.indexOf(row), drives: null });
    const peers = row ? peersOf(run).filter((other) => other.rowOf.get(keyOf(row))?.replay) : [];
    const runs = peers.includes(against) ? [run, against] : [run];
    this.showHeading(run, row, peers, runs[1]);
    if (state.swap) runs.reverse();
    try {
      if (!row?.replay) throw new Error(whyNothingPlays(state, run, row, matches));
      const drives = await Promise.all(runs.map((each) => seedOf(each, row)).map((each) => loadDrive(each, each.rowOf.get(keyOf(row)))));
      const map = await loadFile(drives[0].map);
      if (this.state !== shown) return; // another scenario was asked for meanwhile
      const jump = (sample) => this.jump(sample);
      // Seeds share a colour, and so do runs beyond the palette.
      if (drives[1]?.color === drives[0].color) {
        drives[state.swap ? 0 : 1].color = COLORS.runs.find((color) => color !== drives[0].color);
      }
      this.drives = drives;
      this.stage.load(drives, map);
      showLegend(drives, this.stage.layers);
      showLayers(drives[0], this.stage, () => this.seek(this.seconds));
      showScores(drives);
      showViolations(drives[0], jump);
      showFailure(drives[0].row);
      this.charts = showPlots(drives, jump);
      this.seek(seconds);
    } catch (error) {
      if (this.state !== shown) return;
      this.drives = null;
      this.stage.load(null);
      for (const id of ["legend", "layers", "ego-light", "ranking", "scenario-score", "violations", "marks", "plots", "clock"]) fill(byId(id));
      showFailure(row);
      this.caption(error.message);
    }
    const focus = document.activeElement;
    const isLost = focus === document.body || focus.disabled || !focus.checkVisibility();
    if (hadFocus && isLost) byId("stage").focus({ preventScroll: true });
  }

  showHeading(run, row, peers, against) {
    fill(byId("scenario-name"), row?.type ?? "Nothing to play", row && make("small", {}, make("code", {}, row.token), ` ${row.log}`));
    const others = REPORT.runs.filter((other) => other === run || (row ? other.rowOf.get(keyOf(row))?.replay : canPlay(other)));
    offerRuns(byId("player-run"), others, run);
    byId("player-run").parentElement.hidden = others.length < 2;
    offerPeers(byId("player-against"), peers, against);
    byId("swap").hidden = !against;
    byId("swap").setAttribute("aria-pressed", Boolean(this.state.swap));
    byId("scenario-place").textContent = `${this.place < 0 ? "–" : this.place + 1} of ${this.rows.length}`;
    byId("previous").disabled = this.place <= 0;
    byId("next").disabled = this.place === this.rows.length - 1;
    byId("gif-command").textContent = `planner report RUN gif=${row?.token ?? "TOKEN"}`;
  }

  /** Browsers limit how often an address may change. */
  noteAddress() {
    this.noting ??= setTimeout(() => {
      this.noting = null;
      if (this.drives && location.hash === this.hash) {
        Object.assign(this.state, this.view);
        history.replaceState(null, "", address("player", this.state));
        this.hash = location.hash;
      }
    }, 400);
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
    this.caption(alertsAt(drive, this.seconds)[0]?.what ?? "");
    this.charts.forEach((chart) => chart.read(this.seconds));
    this.stage.draw(this.seconds);
    showEgoLight(drive, this.sample);
    showRanking(drive, this.stage);
    this.noteAddress();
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
