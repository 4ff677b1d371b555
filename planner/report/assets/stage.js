// Draws a scenario from above, with a camera that follows the ego until it is dragged.
"use strict";

const COLORS = REPORT.palette;
const [CROSSWALK, STOP_LINE] = [4, 5]; // AreaKind; those before are drivable
const [VEHICLE, PEDESTRIAN] = [0, 1]; // ObjectKind
const [LINE, POINTS, TEXT] = [0, 1, 2]; // Mark
const ALERT_S = 0.75;

/** The violations that are shown around a time. */
const alertsAt = (drive, seconds) =>
  drive.violations.filter(({ sample }) => Math.abs(drive.ego.time[sample] - seconds) <= ALERT_S);

const layerColor = (layer) => COLORS.layers[layer % COLORS.layers.length];

class Stage {
  static MAP_REACH_M = 250;

  constructor(canvas, onCamera) {
    Object.assign(this, { canvas, onCamera, pen: canvas.getContext("2d"), scale: 8, following: true });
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
    this.drawLights(drive);
    this.stroke(this.path(drive.expert, [...drive.expert.x.keys()]), COLORS.expert, 1.5, 0.55, [5, 5]);
    const lastOnTop = [...this.drives].reverse();
    lastOnTop.forEach((each) => this.drawPaths(each));
    this.drawObjects(drive);
    this.drawBox(this.centerOf(drive.expert, drive.vehicle), COLORS.expert, { hollow: true });
    lastOnTop.forEach((each) => this.drawBox(this.centerOf(each.ego, each.vehicle), each.run.color, { glow: true }));
    // The other ego's outline stays in sight where the two overlap.
    if (other) this.drawBox(this.centerOf(other.ego, other.vehicle), other.run.color, { hollow: true });
    this.drawMarks(drive, [LINE, POINTS]);
    pen.restore();
    this.drawMarks(drive, [TEXT]);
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

  /** A planner's own drawings. Texts are drawn in pixels, and the others in metres. */
  drawMarks({ ego, marks, marksAt, markEnds, markPoints, layers, texts }, kinds) {
    const { pen } = this;
    const at = (row) => ({ x: markPoints.x[row] - this.origin.x, y: markPoints.y[row] - this.origin.y });
    for (const mark of marksAt[momentOf(ego, this.seconds).sample] ?? []) {
      if (!kinds.includes(marks.kind[mark]) || this.hiddenLayers.has(layers[marks.layer[mark]])) continue;
      const rows = Array.from({ length: marks.points[mark] }, (_, index) => markEnds[mark] - marks.points[mark] + index);
      const [color, weight] = [layerColor(marks.layer[mark]), marks.weight[mark]];
      if (marks.kind[mark] === LINE) {
        this.stroke(this.path(markPoints, rows), color, 1 + weight, weight);
      } else if (marks.kind[mark] === POINTS) {
        const dots = rows.map(at).map(({ x, y }) => `M${x} ${y}h0.001`);
        pen.lineCap = "round";
        this.stroke(new Path2D(dots.join("")), color, 6);
        pen.lineCap = "butt";
      } else {
        const [x, y] = this.toPixel(at(rows[0]));
        Object.assign(pen, { fillStyle: color, strokeStyle: COLORS.ground, lineWidth: 3, globalAlpha: weight, font: this.font(12) });
        pen.strokeText(texts[mark], x + 4, y - 4);
        pen.fillText(texts[mark], x + 4, y - 4);
      }
    }
    pen.globalAlpha = 1;
  }

  /** An arrow at the edge, towards an ego that is out of sight. */
  drawPointer({ ego, vehicle, run }, width, height) {
    const [x, y] = this.toPixel(this.centerOf(ego, vehicle));
    if (x >= 0 && x <= width && y >= 0 && y <= height) return;
    const [dx, dy] = [x - width / 2, y - height / 2];
    const share = Math.min((width / 2 - 20) / Math.abs(dx), (height / 2 - 64) / Math.abs(dy));
    this.pen.save();
    this.pen.translate(width / 2 + share * dx, height / 2 + share * dy);
    this.pen.rotate(Math.atan2(dy, dx));
    this.paint(new Path2D("M12 0L-8 10L-3 0L-8 -10Z"), run.color);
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

  drawPaths({ ego, plans, planAt, run }) {
    const { sample } = momentOf(ego, this.seconds);
    this.stroke(this.path(ego, [...Array(sample + 1).keys()]), run.color, 2, 0.5);
    const plan = this.path(plans, planAt[sample] ?? []);
    this.pen.lineCap = "round";
    this.stroke(plan, run.color, 1.9 * this.scale, 0.22);
    this.stroke(plan, run.color, 2.5);
    this.pen.lineCap = "butt";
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
