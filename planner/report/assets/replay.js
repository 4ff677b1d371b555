// Loads and unpacks the files that replay.py writes.
"use strict";

const awaitedReplays = new Map();
const loadedReplays = new Map();
const REPLAYS_KEPT = 24;

/** Each file calls this. */
function receiveReplay(name, packed) {
  awaitedReplays.get(name)?.(packed);
}

function loadPacked(name) {
  return new Promise((resolve, reject) => {
    const script = make("script", { src: `replays/${name}.js` });
    awaitedReplays.set(name, resolve);
    script.onload = script.onerror = () => {
      awaitedReplays.delete(name);
      script.remove();
      reject(new Error(`replays/${name}.js is missing or damaged. Keep the folder replays beside this page.`));
    };
    document.head.append(script);
  });
}

/** Its facts, and tables whose columns are Float64Arrays. */
async function unpack({ facts, columns, data }) {
  const deflated = new Blob([Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0))]);
  const stream = deflated.stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const plane = bytes.length / 4;
  const content = { ...facts };
  let [at, sum] = [0, 0];
  for (const [table, name, length, scale] of columns) {
    const column = ((content[table] ??= {})[name] = new Float64Array(length));
    for (let row = 0; row < length; row++, at++) {
      const step = bytes[at] | (bytes[plane + at] << 8) | (bytes[2 * plane + at] << 16) | (bytes[3 * plane + at] << 24);
      sum = (sum + step) | 0;
      column[row] = sum / scale;
    }
  }
  return content;
}

function loadFile(name) {
  const loading = loadedReplays.get(name) ?? loadPacked(name).then(unpack);
  loadedReplays.delete(name);
  loadedReplays.set(name, loading);
  loading.catch(() => loadedReplays.delete(name)); // so that it is tried again
  if (loadedReplays.size > REPLAYS_KEPT) loadedReplays.delete(loadedReplays.keys().next().value);
  return loading;
}

/** The rows of a table for each value of one of its columns. */
function rowsBy(column) {
  const groups = [];
  column.forEach((value, row) => (groups[value] ??= []).push(row));
  return groups;
}

/** A scenario of a run, ready to draw. */
async function loadDrive(run, row) {
  const replay = await loadFile(row.replay);
  const tables = [replay.objects, replay.lights, replay.plans, replay.marks];
  const [objectsAt, lightsAt, planAt, marksAt] = tables.map((table) => rowsBy(table.sample));
  let end = 0;
  const markEnds = replay.marks.points.map((count) => (end += count));
  const words = new TextDecoder().decode(Uint8Array.from(replay.markTexts.byte)).split("\n");
  let read = 0;
  const texts = Array.from(replay.marks.kind, (kind) => (kind === TEXT ? words[read++] : null));
  return { ...replay, run, row, label: run.label, color: run.color, objectsAt, lightsAt, planAt, marksAt, markEnds, texts };
}

/** The pose that lies a `share` of the way from one row of a table to another. */
function poseBetween(table, from, to, share) {
  const turn = table.heading[to] - table.heading[from];
  return {
    x: table.x[from] + share * (table.x[to] - table.x[from]),
    y: table.y[from] + share * (table.y[to] - table.y[from]),
    heading: table.heading[from] + share * Math.atan2(Math.sin(turn), Math.cos(turn)),
  };
}

/** The sample at or before a time, and how far the time is towards the next. */
function momentOf({ time }, seconds) {
  const sample = Math.max(time.findLastIndex((other) => other <= seconds + 0.005), 0);
  const next = Math.min(sample + 1, time.length - 1);
  return { sample, next, share: next > sample ? Math.max(seconds - time[sample], 0) / (time[next] - time[sample]) : 0 };
}
