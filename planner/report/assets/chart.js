// Line charts, for training curves and for the player's speed and acceleration.
"use strict";

function roundTicks(low, high, wanted) {
  const rough = (high - low) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

const brief = (value, digits = 4) => String(Number(value.toPrecision(digits))).replace("-", "−");

function nearestIndex(sorted, value) {
  const above = sorted.findIndex((other) => other >= value);
  if (above < 0) return sorted.length - 1;
  return above > 0 && value - sorted[above - 1] < sorted[above] - value ? above - 1 : above;
}

class Chart {
  static HEIGHT = 124;
  static DOTTED = 30; // a line of up to this many points shows each, and two are not joined

  /** Lines have a name, color, x, y and maybe `dashed`. With `onSeek` the cursor is dragged; else it hovers.
   * Charts with the same `until` have the same time axis. */
  constructor({ title, lines, marks = [], least = [], until, format = brief, onSeek }) {
    Object.assign(this, { lines, marks, least, until, format, at: null });
    this.svg = make("svg", { height: Chart.HEIGHT, role: "img", "aria-label": title });
    this.cursor = make("line", { class: "cursor", y1: 4, y2: Chart.HEIGHT - 20 });
    this.readings = lines.map(() => make("b"));
    const legend = lines.map((line, index) =>
      make("span", { class: "run", style: `--run: ${line.color}` }, `${line.name} `, this.readings[index]),
    );
    this.place = make("span", { class: "place" });
    this.hovers = !onSeek;
    const heading = make("h3", {}, title, make("small", {}, this.hovers && this.place, legend));
    this.node = make("article", { class: "card chart" }, heading, this.svg);

    const point = (event) => {
      const x = this.fromPixel(event.clientX - this.svg.getBoundingClientRect().left);
      if (!onSeek) this.read(this.nearestStep(x));
      else if (event.buttons) onSeek(x);
    };
    this.svg.addEventListener("pointerdown", point);
    this.svg.addEventListener("pointermove", point);
    if (!onSeek) this.svg.addEventListener("pointerleave", () => this.read(null));
    new ResizeObserver(() => this.draw()).observe(this.svg);
    this.draw();
  }

  draw() {
    const extent = (values) => {
      const [low, high] = [Math.min(...values), Math.max(...values)];
      const margin = Math.abs(high) / 10 || 1;
      return high - low > margin * 1e-6 ? [low, high] : [low - margin, high + margin];
    };
    const [x0, x1] = extent(this.until ? [0, this.until] : [0, ...this.lines.flatMap((line) => [...line.x])]);
    const [y0, y1] = extent([...this.least, ...this.lines.flatMap((line) => [...line.y])]);
    const yTicks = roundTicks(y0, y1, 5);
    const left = 10 + 7 * Math.max(this.until ? 5 : 2, ...yTicks.map((y) => brief(y).length));
    const [right, top, bottom] = [Math.max(this.svg.clientWidth, 200) - 10, 8, Chart.HEIGHT - 22];
    const px = (x) => left + ((x - x0) / (x1 - x0)) * (right - left);
    const py = (y) => bottom - ((y - y0) / (y1 - y0)) * (bottom - top);
    this.toPixel = px;
    this.fromPixel = (pixel) => clamp(x0 + ((pixel - left) / (right - left)) * (x1 - x0), x0, x1);

    const trace = (line) => {
      const points = Array.from(line.x, (x, index) => `${px(x).toFixed(1)} ${py(line.y[index]).toFixed(1)}`);
      const style = `stroke: ${line.color}`;
      return [
        points.length > 2 && make("path", { class: line.dashed ? "trace dashed" : "trace", style, d: `M${points.join("L")}` }),
        points.length <= Chart.DOTTED && make("path", { class: "trace dot", style, d: `M${points.join("h0M")}h0` }),
      ];
    };
    fill(
      this.svg,
      yTicks.flatMap((y) => [
        make("line", { class: "grid", x1: left, x2: right, y1: py(y), y2: py(y) }),
        make("text", { x: left - 8, y: py(y) + 4, "text-anchor": "end" }, brief(y)),
      ]),
      roundTicks(x0, x1, (right - left) / 55).map((x) =>
        make("text", { x: px(x), y: Chart.HEIGHT - 4, "text-anchor": "middle" }, brief(x, 6)),
      ),
      this.marks.map((x) => make("line", { class: "mark", x1: px(x), x2: px(x), y1: top, y2: bottom })),
      this.lines.map(trace).reverse().flat(),
      this.cursor,
    );
    this.read(this.at);
  }

  /** The step that is logged nearest to `x`. A sparse line's points win from a few pixels away. */
  nearestStep(x) {
    const steps = this.lines.toSorted((a, b) => a.x.length - b.x.length).map((line) => line.x[nearestIndex(line.x, x)]);
    const away = (step) => Math.abs(this.toPixel(step) - this.toPixel(x));
    return steps.find((step) => away(step) < 5) ?? steps.toSorted((a, b) => away(a) - away(b))[0];
  }

  /** Puts the cursor at `x` and shows the values there; with null, each line's last value. */
  read(x) {
    this.at = x;
    this.cursor.style.display = x == null ? "none" : "";
    this.cursor.setAttribute("transform", `translate(${this.toPixel(x ?? 0)})`);
    this.place.textContent = x == null ? "last" : `step ${Math.round(x).toLocaleString("en")}`;
    this.lines.forEach((line, index) => {
      const nearest = nearestIndex(line.x, x ?? Infinity);
      const isThere = x == null || Math.abs(line.x[nearest] - x) < (this.hovers ? 0.5 : 0.06);
      this.readings[index].textContent = isThere ? this.format(line.y[nearest]) : "–";
    });
  }
}
