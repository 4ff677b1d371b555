// What every view uses. Text reaches the page only through `make` and textContent, so it is never markup.
"use strict";

const byId = (id) => document.getElementById(id);
const REPORT = JSON.parse(byId("report-data").textContent);
const SVG_TAGS = new Set(["svg", "path", "line", "text", "circle", "g", "title"]);

function make(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  fill(node, ...children);
  return node;
}

function fill(node, ...children) {
  node.replaceChildren(...children.flat().filter(Boolean));
}

/** `options` are [value, text] pairs. */
function offer(select, options, chosen) {
  fill(select, options.map(([value, text]) => make("option", { value }, text)));
  select.value = chosen ?? "";
}

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** A tie rounds to the even digit, as in the figures that Python wrote into the page. */
function fixed(value, digits = 3) {
  if (value == null) return "–";
  const isTie = Math.abs(value * 2 ** (digits + 1)) % 2 === 1;
  const rounded = isTie ? (2 * Math.round((value * 10 ** digits) / 2)) / 10 ** digits : Number(value.toFixed(digits));
  return (rounded || 0).toFixed(digits).replace("-", "−");
}

const signed = (value) => (value >= REPORT.tie ? "+" : "") + fixed(value);
const outcomeOf = (change) => (change >= REPORT.tie ? "better" : change <= -REPORT.tie ? "worse" : "even");
const runName = ({ label, color }) => make("span", { class: "run", style: `--run: ${color}`, title: label }, label);
const countedScore = (row) => row.score ?? (row.failed ? 0 : null);
const keyOf = (row) => JSON.stringify([row.log, row.token]);

/** The address of a view. All that a view shows is in its address, so links and the back button work. */
function address(view, state) {
  const given = Object.entries(state).filter(([, value]) => value != null && value !== "");
  return `#${view}?${new URLSearchParams(given)}`;
}

REPORT.runs.forEach((run, place) => {
  run.place = place;
  run.rowOf = new Map(run.rows.map((row) => [keyOf(row), row]));
});

/** A group of seeds plays the one that did worst on the scenario. */
const seedOf = (run, row) => REPORT.runs[run.rowOf.get(keyOf(row)).seed] ?? run;

/** The runs that one may be compared with: those of its mode and data. */
const peersOf = (run) => run.peers.map((place) => REPORT.runs[place]);

function chosenRuns(state) {
  const run = REPORT.runs[state.run] ?? REPORT.runs[0];
  return [run, peersOf(run).find((other) => String(other.place) === String(state.against))];
}

function offerRuns(select, runs, chosen) {
  const hasModes = runs.some((run) => run.mode !== runs[0].mode);
  offer(select, runs.map((run) => [run.place, run.label + (hasModes ? `, ${run.mode}` : "")]), chosen?.place);
}

function offerPeers(select, peers, chosen) {
  offer(select, [["", "Nothing"], ...peers.map((run) => [run.place, run.label])], chosen?.place);
  select.parentElement.hidden = peers.length === 0;
}
