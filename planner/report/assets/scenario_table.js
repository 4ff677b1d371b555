// The table of scenarios, to sort and filter.
"use strict";

const OUTCOMES = {
  lost: ["Below full marks", ({ row }) => row.score != null && row.score < 1],
  zero: ["Scored 0", ({ row }) => row.score === 0],
  failed: ["Failed to run", ({ row }) => row.failed],
  worse: ["Got worse", ({ change }) => outcomeOf(change) === "worse"],
  better: ["Got better", ({ change }) => outcomeOf(change) === "better"],
};

function metricCell(metric, value) {
  if (!metric.official) return value == null ? "–" : brief(value);
  const level = value == null ? "none" : value >= 1 ? "full" : value <= 0 ? "zero" : "part";
  const title = `${metric.name}: ${fixed(value)}`;
  return make("i", { class: `pip ${level}`, title, style: `--share: ${100 * (value ?? 0)}%` });
}

function seedScore(place, row) {
  const own = REPORT.runs[place].rowOf.get(keyOf(row));
  return own?.failed ? "failed" : fixed(own?.score);
}

function columnsOf(run, against) {
  const score = ({ row }) =>
    row.score == null
      ? make("span", { class: row.failed ? "badge bad" : "badge" }, row.failed ? "failed" : "none")
      : make("span", { class: "meter", style: `--run: ${run.color}; --share: ${100 * row.score}%` }, fixed(row.score));
  const change = (entry) => entry.change != null && make("b", { class: outcomeOf(entry.change) }, signed(entry.change));
  const name = ({ row, link }) => [
    make(link ? "a" : "span", { href: link }, row.type),
    make("small", { title: row.log }, make("code", {}, row.token), ` ${row.log}`),
  ];
  const reason = ({ row, other }) => [
    row.reason,
    run.seeds.length > 0 && make("small", {}, `by seed: ${run.seeds.map((place) => seedScore(place, row)).join(", ")}`),
    row.notes && make("small", {}, row.notes),
    row.traceback && make("details", {}, make("summary", {}, "Traceback"), make("pre", {}, row.traceback)),
    other?.reason && make("small", {}, `${against.label}: ${other.reason.split("; ")[0]}`),
  ];
  return [
    { key: "score", title: "Score", value: ({ row }) => row.score ?? -1, cell: score },
    against && { key: "change", title: "Change", value: (entry) => entry.change, cell: change },
    { key: "scenario", title: "Scenario", value: ({ row }) => `${row.type} ${row.log} ${row.token}`, cell: name },
    { key: "reason", title: "Reason", value: ({ row }) => row.reason || null, cell: reason },
    ...run.metrics.map((metric, index) => ({
      key: metric.key,
      kind: "metric",
      title: metric.short,
      hint: metric.name,
      value: ({ row }) => row.metrics[index],
      cell: ({ row }) => metricCell(metric, row.metrics[index]),
    })),
  ].filter(Boolean);
}

/** The scenarios that a state's filters leave, in its order. The player steps through the same list. */
function listScenarios(state) {
  const [run, against] = chosenRuns(state);
  const lost = run.metrics.findIndex((metric) => metric.key === state.lost);
  const words = (state.search ?? "").toLowerCase().split(/\s+/);
  const entries = run.rows
    .filter((row) => !state.type || row.type === state.type)
    .filter((row) => lost < 0 || row.lost.includes(lost))
    .map((row) => {
      const other = against?.rowOf.get(keyOf(row));
      const [now, before] = [countedScore(row), other && countedScore(other)];
      return { row, other, change: now != null && before != null ? now - before : null };
    })
    .filter(({ row, other }) => {
      const text = [row.token, row.log, row.type, row.failed ? "failed" : "", row.reason, row.notes, other?.reason].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    })
    .filter(OUTCOMES[state.outcome]?.[1] ?? Boolean);
  const columns = columnsOf(run, against);
  const sorted = columns.find((column) => column.key === state.sort) ?? columns[0];
  const compare = (a, b, sign) => (a == null) - (b == null) || sign * ((a > b) - (a < b));
  // Equal changes keep the order that Compare lists them in.
  const tie = sorted.key === "change" ? () => 0 : (a, b) => compare(a.row.score, b.row.score, 1);
  if (sorted.key === "change" && state.down) entries.reverse();
  entries.sort((a, b) => compare(sorted.value(a), sorted.value(b), state.down ? -1 : 1) || tie(a, b));
  return { run, against, columns, sorted, entries };
}

class Table {
  static PAGE = 100;

  constructor() {
    this.form = byId("filters");
    this.form.addEventListener("submit", (event) => event.preventDefault());
    this.form.addEventListener("input", ({ target }) => this.change({ [target.name]: target.value }));
    byId("table-more").addEventListener("click", () => this.showRows(this.limit + 5 * Table.PAGE));
  }

  change(changes) {
    this.show({ ...this.state, ...changes });
    location.replace(address("scenarios", this.state));
  }

  /** Returns whether it is another list than before. */
  show(state) {
    const { log, token, t, swap, zoom, hide, ...wanted } = state;
    this.state = this.showFilters(wanted);
    // The same list as before, as after a visit to the player, keeps its length and its place.
    const listed = address("", Object.fromEntries(Object.entries({ run: 0, ...this.state }).sort()));
    const isNew = listed !== this.listed;
    if (isNew) Object.assign(this, { listed, limit: Table.PAGE });
    this.list = listScenarios(this.state);
    const heading = (column) => {
      const chosen = column === this.list.sorted;
      const order = chosen ? (state.down ? "descending" : "ascending") : null;
      const onclick = () => this.change({ sort: column.key, down: chosen && !state.down ? "1" : "" });
      const button = make("button", { type: "button", title: column.hint, onclick }, column.title);
      return make("th", { class: column.kind ?? column.key, "aria-sort": order }, button);
    };
    const head = byId("table").tHead;
    const hadFocus = head.contains(document.activeElement);
    fill(head, make("tr", {}, this.list.columns.map(heading)));
    if (hadFocus) head.querySelector("[aria-sort] button").focus();
    this.showRows(this.limit);
    return isNew;
  }

  /** On a scenario's row, or else the first. */
  focusOn(scenario) {
    const place = Math.max(this.list.entries.findIndex(({ row }) => keyOf(row) === keyOf(scenario)), 0);
    if (place >= this.limit) this.showRows(place + 1);
    byId("table").tBodies[0].rows[place]?.querySelector("a")?.focus();
  }

  /** Returns the state without the filters that its run does not offer. */
  showFilters(state) {
    const [run, against] = chosenRuns(state);
    const fields = this.form.elements;
    offerRuns(fields.run, REPORT.runs, run);
    offerPeers(fields.against, peersOf(run), against);
    const choices = {
      type: [...new Set(run.rows.map((row) => row.type))].sort().map((type) => [type, type]),
      lost: run.metrics.filter((metric) => metric.official).map((metric) => [metric.key, metric.name]),
      outcome: Object.entries(OUTCOMES)
        .filter(([key]) => against || !["better", "worse"].includes(key))
        .map(([key, [text]]) => [key, text]),
    };
    const valid = { ...state, against: against?.place };
    for (const [name, options] of Object.entries(choices)) {
      valid[name] = options.find(([value]) => value === state[name])?.[0];
      offer(fields[name], [["", "Any"], ...options], valid[name]);
    }
    if (document.activeElement !== fields.search) fields.search.value = state.search ?? "";
    return valid;
  }

  showRows(limit) {
    const { run, columns, entries } = this.list;
    const rows = entries.slice(0, limit).map((entry) => {
      const { log, token, replay } = entry.row;
      const link = replay && address("player", { ...this.state, log, token });
      const cell = (column) => make("td", { class: column.kind ?? column.key }, column.cell({ ...entry, link }));
      const onclick = ({ target }) => {
        if (link && !target.closest("a, details") && getSelection().isCollapsed) location.hash = link;
      };
      return make("tr", { class: link && "playable", onclick }, columns.map(cell));
    });
    fill(byId("table").tBodies[0], rows);
    const [shown, found, all] = [rows, entries, run.rows].map((list) => list.length.toLocaleString("en"));
    byId("table-count").textContent = `${found} of ${all} scenarios${shown === found ? "" : `; the first ${shown} are shown`}`;
    byId("table-more").hidden = shown === found;
    this.limit = limit;
  }
}
