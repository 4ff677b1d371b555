// Draws a scenario from above, with a camera that follows the ego until it is dragged.
"use strict";

const COLORS = REPORT.palette;
const [CROSSWALK, STOP_LINE] = [4, 5]; // AreaKind; those before are drivable
const [VEHICLE, PEDESTRIAN] = [0, 1]; // ObjectKind
const [LINE, POINTS, TEXT] = [0, 1, 2]; // Mark
const LIGHT_NAMES = ["green", "yellow", "red", "unknown"]; // LightStatus
const ALERT_S = 1.5;

/** The violations that have just happened, the latest first. */
const alertsAt = (drive, seconds) =>
  drive.violations
    .filter(({ sample }) => sample <= momentOf(drive.ego, seconds).sample && seconds - drive.ego.time[sample] < ALERT_S)
    .sort((a, b) => b.sample - a.sample);

/** The lane and the status of the next light on the ego's route, if there is one. */
function egoLightAt({ egoLight, lights, lightsAt }, sample) {
  const lane = egoLight.lane[sample];
  const row = lightsAt[sample]?.find((each) => lights.lane[each] === lane);
  return lane >= 0 ? { lane, status: lights.status[row] ?? LIGHT_NAMES.indexOf("unknown") } : null;
}

const LAYER_COLORS = new Map(COLORS.layers);

class Stage {
  static MAP_REACH_M = 250;
  static SCALE = 8; // pixels a metre, until it is zoomed

  constructor(canvas, onCamera) {
    Object.assign(this, { canvas, onCamera, pen: canvas.getContext("2d"), scale: Stage.SCALE, following: true });
    this.camera = { x: 0, y: 0 };
    this.hiddenLayers = new Set(); // by name, so that a choice outlasts the scenario
    new ResizeObserver(() => this.draw()).observe(canvas);
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.grip = event;
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!canvas.hasPointerCapture(event.pointerId) || event.pointerId !== this.grip.pointerId) return;
      this.camera.x -= (event.clientX - this.grip.clientX) / this.scale;
      this.camera.y += (event.clientY - this.grip.clientY) / this.scale;
      this.grip = event;
      this.follow(false);
    });
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY / 500), event.offsetX - canvas.clientWidth / 2, event.offsetY - canvas.clientHeight / 2);
    }, { passive: false });
  }

  follow(following) {
    this.following = following;
    this.onCamera();
    this.draw();
  }

  /** Keeps still the point that is `right` and `down` pixels from the centre. */
  zoom(factor, right = 0, down = 0) {
    const scale = clamp(this.scale * factor, 1, 80);
    this.camera.x += right / this.scale - right / scale;
    this.camera.y -= down / this.scale - down / scale;
    this.scale = scale;
    this.onCamera();
    this.draw();
  }

  /** The first drive supplies the traffic. A canvas has single precision, so all is drawn relative to its start. */
  load(drives, map) {
    this.drives = drives;
    if (drives) {
      this.origin = { x: drives[0].ego.x[0], y: drives[0].ego.y[0] };
      this.layers = this.layersOf(map, drives[0]);
    }
    this.seconds = 0;
    this.follow(true);
  }

  path(table, rows) {
    const path = new Path2D();
    rows.forEach((row, index) => {
      const starts = index === 0 || table.ring?.[row] !== table.ring?.[rows[index - 1]];
      path[starts ? "moveTo" : "lineTo"](table.x[row] - this.origin.x, table.y[row] - this.origin.y);
    });
    return path;
  }

  layersOf(map, { ego, expert, route }) {
    const region = ["x", "y"].map((axis) => [
      axis,
      Math.min(...ego[axis], ...expert[axis]) - Stage.MAP_REACH_M,
      Math.max(...ego[axis], ...expert[axis]) + Stage.MAP_REACH_M,
    ]);
    const reaches = (table, rows) =>
      region.every(
        ([axis, low, high]) => rows.some((row) => table[axis][row] >= low) && rows.some((row) => table[axis][row] <= high),
      );
    const paths = (table) => rowsBy(table.shape).map((rows) => reaches(table, rows) && this.path(table, rows));
    const [lanes, areas] = [paths(map.laneOutlines), paths(map.areaOutlines)];
    const areasOf = (test) => areas.filter((path, area) => path && test(map.areas.kind[area]));
    return {
      road: [...areasOf((kind) => kind < CROSSWALK), ...lanes.filter(Boolean)],
      lanes: lanes.filter((path, lane) => path && !map.lanes.connector[lane]),
      route: Array.from(route.lane, (lane) => lanes[lane]).filter(Boolean),
      crosswalks: areasOf((kind) => kind === CROSSWALK),
      stopLines: areasOf((kind) => kind === STOP_LINE),
      centerlines: paths(map.centerlines),
      entries: rowsBy(map.centerlines.shape).map(([row]) => ({
        x: map.centerlines.x[row] - this.origin.x,
        y: map.centerlines.y[row] - this.origin.y,
      })),
    };
  }

  draw(seconds = this.seconds) {
    const { canvas, pen, scale } = this;
    const [width, height, density] = [canvas.clientWidth, canvas.clientHeight, devicePixelRatio];
    this.seconds = seconds;
    const [across, down] = [Math.round(width * density), Math.round(height * density)];
    if (canvas.width !== across || canvas.height !== down) [canvas.width, canvas.height] = [across, down];
    pen.reset();
    pen.fillStyle = COLORS.ground;
    pen.fillRect(0, 0, canvas.width, canvas.height);
    if (!this.drives) return;
    const [drive, other] = this.drives;
    if (this.following) this.camera = this.centerOf(drive.ego, drive.vehicle);
    pen.scale(density, density);
    pen.lineJoin = "round";
    pen.save();
    pen.transform(scale, 0, 0, -scale, width / 2 - this.camera.x * scale, height / 2 + this.camera.y * scale);
    this.drawMap();
    this.stroke(this.path(drive.expert, [...drive.expert.x.keys()]), COLORS.expert, 1.5, 0.55, [5, 5]);
    const lastOnTop = [...this.drives].reverse();
    lastOnTop.forEach((each) => this.drawTrail(each));
    this.drawObjects(drive);
    this.drawMarks(drive);
    lastOnTop.forEach((each) => this.drawPlan(each));
    this.drawBox(this.centerOf(drive.expert, drive.vehicle), COLORS.expert, { hollow: true });
    lastOnTop.forEach((each) => this.drawBox(this.centerOf(each.ego, each.vehicle), each.color, { glow: true }));
    // The other ego's outline stays in sight where the two overlap.
    if (other) this.drawBox(this.centerOf(other.ego, other.vehicle), other.color, { hollow: true });
    this.drawLights(drive);
    this.drawPointedAt(drive);
    pen.restore();
    this.drawEgoLight(drive);
    this.drawTexts(drive);
    this.drives.forEach((each) => this.drawPointer(each, width, height));
    this.drawScale(height);
  }

  toPixel({ x, y }) {
    const { canvas, camera, scale } = this;
    return [canvas.clientWidth / 2 + (x - camera.x) * scale, canvas.clientHeight / 2 - (y - camera.y) * scale];
  }

  /** The id of the track at a pixel, if there is one. */
  trackAt(right, down) {
    if (!this.drives) return undefined;
    const [{ ego, objects, objectsAt, tracks }] = this.drives;
    const found = objectsAt[momentOf(ego, this.seconds).sample]?.findLast((row) => {
      const [x, y] = this.toPixel({ x: objects.x[row] - this.origin.x, y: objects.y[row] - this.origin.y });
      const [dx, dy, cos, sin] = [right - x, y - down, Math.cos(objects.heading[row]), Math.sin(objects.heading[row])];
      const within = (pixels, metres) => Math.abs(pixels) <= (metres * this.scale) / 2 + 4;
      return within(dx * cos + dy * sin, objects.length[row]) && within(dy * cos - dx * sin, objects.width[row]);
    });
    return tracks[objects.track[found]];
  }

  /** The planner's marks that are shown now, of one kind. */
  marksOf({ ego, marks, marksAt, markEnds, layers }, kind) {
    return (marksAt[momentOf(ego, this.seconds).sample] ?? [])
      .filter((mark) => marks.kind[mark] === kind && !this.hiddenLayers.has(layers[marks.layer[mark]]))
      .map((mark) => ({
        mark,
        layer: layers[marks.layer[mark]],
        weight: marks.weight[mark],
        rows: Array.from({ length: marks.points[mark] }, (_, index) => markEnds[mark] - marks.points[mark] + index),
      }));
  }

  pointOf({ markPoints }, row) {
    return { x: markPoints.x[row] - this.origin.x, y: markPoints.y[row] - this.origin.y };
  }

  drawMarks(drive) {
    for (const { layer, weight, rows } of this.marksOf(drive, LINE)) {
      this.stroke(this.path(drive.markPoints, rows), LAYER_COLORS.get(layer), 1 + weight, weight);
    }
    this.pen.lineCap = "round";
    for (const { layer, rows } of this.marksOf(drive, POINTS)) {
      const dots = rows.map((row) => this.pointOf(drive, row)).map(({ x, y }) => `M${x} ${y}h0.001`);
      this.stroke(new Path2D(dots.join("")), LAYER_COLORS.get(layer), 6);
    }
    this.pen.lineCap = "butt";
  }

  /** The line of the candidate that the pointer is on, in the list beside the stage. */
  drawPointedAt(drive) {
    const line = this.marksOf(drive, LINE).find(({ mark }) => mark === this.pointedAt);
    if (line) this.stroke(this.path(drive.markPoints, line.rows), COLORS.expert, 4);
  }

  /** A text that would print over a stronger one is left out, until zooming parts them. */
  drawTexts(drive) {
    const { pen } = this;
    const taken = [];
    Object.assign(pen, { strokeStyle: COLORS.ground, lineWidth: 3, font: this.font(12) });
    const placed = this.marksOf(drive, TEXT).filter(({ rows }) => rows.length);
    for (const { mark, layer, weight, rows } of placed.sort((a, b) => b.weight - a.weight)) {
      const [x, y] = this.toPixel(this.pointOf(drive, rows[0]));
      const text = drive.texts[mark];
      const right = x + pen.measureText(text).width + 4;
      if (taken.some((other) => x < other.right && other.x < right && Math.abs(y - other.y) < 13)) continue;
      taken.push({ x, y, right });
      Object.assign(pen, { fillStyle: LAYER_COLORS.get(layer), globalAlpha: weight });
      pen.strokeText(text, x + 4, y - 4);
      pen.fillText(text, x + 4, y - 4);
    }
    pen.globalAlpha = 1;
  }

  /** An arrow at the edge, towards an ego that is out of sight. */
  drawPointer({ ego, vehicle, color }, width, height) {
    const [x, y] = this.toPixel(this.centerOf(ego, vehicle));
    if (x >= 0 && x <= width && y >= 0 && y <= height) return;
    const [dx, dy] = [x - width / 2, y - height / 2];
    const share = Math.min((width / 2 - 20) / Math.abs(dx), (height / 2 - 64) / Math.abs(dy));
    this.pen.save();
    this.pen.translate(width / 2 + share * dx, height / 2 + share * dy);
    this.pen.rotate(Math.atan2(dy, dx));
    this.paint(new Path2D("M12 0L-8 10L-3 0L-8 -10Z"), color);
    this.pen.restore();
  }

  font(pixels) {
    return `${pixels}px ${getComputedStyle(this.canvas).fontFamily}`;
  }

  centerOf(motion, vehicle) {
    const { sample, next, share } = momentOf(motion, this.seconds);
    const { x, y, heading } = poseBetween(motion, sample, next, share);
    return {
      x: x - this.origin.x + vehicle.rear_axle_to_center_m * Math.cos(heading),
      y: y - this.origin.y + vehicle.rear_axle_to_center_m * Math.sin(heading),
      heading,
      length: vehicle.length_m,
      width: vehicle.width_m,
    };
  }

  /** Widths and dashes are in pixels. */
  stroke(path, color, width, alpha = 1, dashes = []) {
    Object.assign(this.pen, { strokeStyle: color, lineWidth: width / this.scale, globalAlpha: alpha });
    this.pen.setLineDash(dashes.map((length) => length / this.scale));
    this.pen.stroke(path);
  }

  paint(path, color, alpha = 1) {
    Object.assign(this.pen, { fillStyle: color, globalAlpha: alpha });
    this.pen.fill(path, "evenodd");
  }

  drawMap() {
    const { road, route, lanes, crosswalks, stopLines } = this.layers;
    // The outline closes the hairline seams between polygons that touch.
    const pave = (color) => (path) => {
      this.paint(path, color);
      this.stroke(path, color, 1);
    };
    road.forEach((path) => this.stroke(path, COLORS.kerb, 4));
    road.forEach(pave(COLORS.road));
    route.forEach(pave(COLORS.route));
    lanes.forEach((path) => this.stroke(path, COLORS.lane, 1));
    crosswalks.forEach((path) => this.paint(path, COLORS.marking, 0.35));
    stopLines.forEach((path) => this.paint(path, COLORS.marking));
  }

  /** A light colours the first metres of the connector that it governs. */
  drawLights({ ego, lights, lightsAt }) {
    for (const row of lightsAt[momentOf(ego, this.seconds).sample] ?? []) {
      const [path, color] = [this.layers.centerlines[lights.lane[row]], COLORS.lights[lights.status[row]]];
      if (!path) continue;
      this.stroke(path, color, 1, 0.2);
      this.stroke(path, color, 2.6 * this.scale, 0.9, [0.45 * this.scale, 1e4 * this.scale]);
    }
  }

  /** A lamp with a white ring, over whatever stands there. */
  drawEgoLight(drive) {
    const { pen } = this;
    const light = egoLightAt(drive, momentOf(drive.ego, this.seconds).sample);
    if (!light) return;
    const lamp = new Path2D();
    lamp.arc(...this.toPixel(this.layers.entries[light.lane]), 8, 0, 2 * Math.PI);
    this.paint(lamp, COLORS.lights[light.status]);
    Object.assign(pen, { strokeStyle: COLORS.expert, lineWidth: 2 });
    pen.stroke(lamp);
  }

  planOf({ ego, plans, planAt }) {
    return this.path(plans, planAt[momentOf(ego, this.seconds).sample] ?? []);
  }

  /** Where the ego has been, and the width that its plan takes. */
  drawTrail(drive) {
    const { sample } = momentOf(drive.ego, this.seconds);
    this.stroke(this.path(drive.ego, [...Array(sample + 1).keys()]), drive.color, 2, 0.5);
    this.stroke(this.planOf(drive), drive.color, 1.9 * this.scale, 0.22);
  }

  drawPlan(drive) {
    this.stroke(this.planOf(drive), COLORS.ground, 4.5, 0.6);
    this.stroke(this.planOf(drive), drive.color, 2.5);
  }

  drawObjects(drive) {
    const { objects, objectsAt, tracks, driven } = drive;
    const { sample, share } = momentOf(drive.ego, this.seconds);
    const involved = new Set(alertsAt(drive, this.seconds).map((violation) => violation.track));
    for (const row of objectsAt[sample] ?? []) {
      const goesOn = objects.track[row + 1] === objects.track[row] && objects.sample[row + 1] === sample + 1;
      const { x, y, heading } = poseBetween(objects, row, goesOn ? row + 1 : row, share);
      const [kind, track] = [objects.kind[row], tracks[objects.track[row]]];
      const [alert, color] = [involved.has(track), driven.includes(track) ? COLORS.driven : COLORS.kinds[kind]];
      const [length, width] = [objects.length[row], objects.width[row]].map((m) => Math.max(m, 5 / this.scale));
      const box = { x: x - this.origin.x, y: y - this.origin.y, heading, length, width };
      this.drawBox(box, alert ? COLORS.alert : color, { kind, glow: alert });
    }
  }

  drawBox({ x, y, heading, length, width }, color, { kind = VEHICLE, hollow = false, glow = false }) {
    const { pen } = this;
    const body = new Path2D();
    body.roundRect(-length / 2, -width / 2, length, width, width / (kind === PEDESTRIAN ? 2 : 5));
    pen.save();
    pen.translate(x, y);
    pen.rotate(heading);
    if (glow) Object.assign(pen, { shadowColor: color, shadowBlur: 16 });
    if (hollow) this.stroke(body, color, 1.5, 0.8);
    else this.paint(body, color);
    pen.shadowBlur = 0;
    if (kind === VEHICLE && !hollow) {
      const windscreen = new Path2D();
      windscreen.roundRect(length * 0.1, -width * 0.36, Math.min(length * 0.17, 1), width * 0.72, width / 10);
      this.paint(windscreen, COLORS.ground, 0.5);
    }
    pen.restore();
  }

  drawScale(height) {
    const metres = [1, 2, 5, 10, 20, 50, 100].find((length) => length * this.scale >= 50);
    Object.assign(this.pen, { fillStyle: COLORS.text, font: this.font(11) });
    this.pen.fillRect(16, height - 16, metres * this.scale, 1.5);
    this.pen.fillText(`${metres} m`, 16, height - 22);
  }
}
