// The charts, drawn by uPlot. With one run a colour is a metric; with several it is a run, and a dash is a metric.

import { el, fill, show, styled } from "./text.js";

const RETURNS = ["eval_return", "episode_return"];
const MARKS = ["checkpoint", "restart", "scale", "resume"];
const DASHES = [[], [5, 4], [1, 3]];
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200]
  .concat([1, 2, 5, 10, 30, 100].map((days) => days * 86400));
const PIXELS_PER_POINT = 2;
const MOST_FULL_LINES = 8;

export const colour = (index) => `var(--series-${index % 8})`;
const resolved = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

function layout(runs, axis) {
  const logged = [...new Set(runs.flatMap((run) => [...run.keys]))].filter((key) => key.startsWith("info/"));
  const steps = runs.every((run) => run.status.offline) ? "learner_steps" : "env_steps";
  const against = (section, charts) => charts.map((chart) => ({ section, x: axis, ...chart }));
  return [
    { section: "returns", title: "Return against steps", keys: RETURNS, x: steps, height: 230, always: true },
    { section: "returns", title: "Return against time", keys: RETURNS, x: "seconds", height: 230, always: true },
    ...against("learning", [
      { title: "Predicted against realised return", keys: ["predicted_return", "realised_return"] },
      ...["loss", "q", "td_error", "grad_norm", "epsilon"].map((key) => ({ keys: [key] })),
      ...logged.map((key) => ({ title: key.slice("info/".length), keys: [key], labels: ["Mean"] })),
    ]),
    ...against("throughput", [
      { keys: ["env_steps_per_s"] },
      { keys: ["samples_per_s"] },
      { keys: ["samples_per_insert", "target_samples_per_insert"], labels: ["Actual", "Target"] },
      { title: "Time spent waiting", keys: ["actor_time/waiting", "learner_time/waiting"], labels: ["Actors", "Learner"] },
      { title: "Actors", keys: ["actors_alive", "actors_wanted"], labels: ["Alive", "Wanted"] },
      { keys: ["policy_lag"] },
      { keys: ["replay_size"] },
      { keys: ["sample_age"] },
      { title: "Replay latency", keys: ["insert_latency_s", "sample_latency_s"] },
    ]).map((chart) => ({ ...chart, fromZero: true })),
  ].filter((chart) => chart.always || runs.some((run) => chart.keys.some((key) => run.keys.has(key))));
}

class Chart {
  constructor(spec, board) {
    Object.assign(this, { spec, board });
    const { runs, catalog } = board, several = runs.length > 1;
    const metric = (key) => catalog.run[key.split("/")[0]];
    this.unit = metric(spec.keys[0]).unit;
    this.lines = runs.flatMap((run) => spec.keys.map((key, place) => ({ run, key, place })))
      .map(({ run, key, place }) => ({
        run, key, place,
        label: spec.labels?.[place] ?? metric(key).title,
        series: several ? run.index % 8 : place,
        dash: DASHES[several || key.match(/^target|wanted$/) ? place : 0],
      }));
    [this.canvas, this.legend, this.hint] = ["canvas", "legend", "hint"].map((name) => el("div", name));
    this.card = el("figure", "card chart", el("figcaption", "", spec.title ?? metric(spec.keys[0]).title),
      this.legend, this.canvas, this.hint);
    document.getElementById(spec.section).append(this.card);
  }

  options() {
    const { spec, board } = this, xUnit = board.catalog.run[spec.x].unit;
    const axis = (unit, more) => ({
      stroke: resolved("--muted"), font: `11px ${resolved("--font")}`, ticks: { show: false },
      grid: { stroke: resolved("--grid"), width: 1 },
      values: (_, ticks) => ticks.map((tick) => show(tick, unit, 4)), ...more,
    });
    const yRange = (_, low, high) => {
      if (this.unit === "share") return [0, 1];
      return spec.fromZero ? [0, high * 1.1 || 1] : uPlot.rangeNum(low ?? 0, high ?? 1, 0.1, true);
    };
    return {
      ...this.size(), legend: { show: false }, padding: [10, 16, 0, 0],
      cursor: { y: false, sync: { key: spec.x }, drag: { setScale: false }, bind: { dblclick: () => null } },
      scales: { x: { time: false, range: () => this.range }, y: { range: yRange } },
      axes: [
        axis(xUnit, { size: 26, space: 70, ...(xUnit === "seconds" && { incrs: TIME_STEPS }) }),
        axis(this.unit, { size: 52, space: 28 }),
      ],
      series: [{}, ...this.lines.map(({ series, dash, place }) => {
        const stroke = resolved(`--series-${series}`);
        return {
          stroke, dash: dash.map((length) => length * devicePixelRatio), spanGaps: true, width: place ? 1.25 : 1.75,
          points: { show: (plot, index) => plot.data[index].filter(Number.isFinite).length === 1, fill: stroke },
        };
      })],
      hooks: {
        drawAxes: [(plot) => this.drawMarks(plot)],
        setCursor: [(plot) => this.describe(plot)],
        setSelect: [(plot) => this.zoom(plot)],
      },
    };
  }

  size() {
    return { width: this.canvas.clientWidth, height: this.spec.height ?? 140 };
  }

  draw() {
    const { spec, board } = this;
    const end = Math.max(1, ...board.runs.flatMap((run) => [run.status, run.rows.at(-1)]).map((row) => row?.[spec.x] ?? 0));
    this.range = board.zoom[spec.x] ?? [0, end];
    this.tables = this.lines.map(({ run, key }) => run.series(spec.x, key, ...this.range, this.size().width / PIXELS_PER_POINT));
    this.events = board.selected.events.filter(({ kind, [spec.x]: x }) => MARKS.includes(kind) && x >= this.range[0] && x <= this.range[1]);
    const data = uPlot.join(this.tables);
    if (this.plot) {
      if (this.plot.width !== this.size().width) this.plot.setSize(this.size());
      this.plot.setData(data);
    } else {
      this.plot = new uPlot(this.options(), data, this.canvas);
      this.plot.over.ondblclick = () => board.zoomTo(spec.x, undefined);
    }
    this.card.classList.toggle("empty", !data[0].length);
    this.describe(this.plot);
  }

  zoom(plot) {
    const { left, width } = plot.select;
    plot.setSelect({ width: 0, height: 0 }, false);
    if (width > 4 && plot.over.matches(":hover")) {
      queueMicrotask(() => this.board.zoomTo(this.spec.x, [left, left + width].map((x) => plot.posToVal(x, "x"))));
    }
  }

  // A rare event is a line across the chart. Checkpoints and any other frequent kind are ticks along an edge.
  drawMarks({ ctx, bbox, valToPos }) {
    const pixel = devicePixelRatio;
    for (const kind of MARKS) {
      const events = this.events.filter((event) => event.kind === kind);
      const across = kind !== "checkpoint" && events.length <= MOST_FULL_LINES;
      const top = kind === "checkpoint" ? bbox.top + bbox.height - 4 * pixel : bbox.top - 6 * pixel;
      let last = -Infinity;
      ctx.save();
      ctx.fillStyle = resolved(`--${kind}`);
      for (const event of events) {
        const x = Math.round(valToPos(event[this.spec.x], "x", true));
        if (Math.abs(x - last) < (kind === "checkpoint" ? 8 : 4) * pixel) continue;
        last = x;
        ctx.globalAlpha = 1;
        ctx.fillRect(x - pixel * across, top, (across ? 3 : 1) * pixel, (kind === "checkpoint" ? 4 : 6) * pixel);
        ctx.globalAlpha = 0.45;
        if (across) ctx.fillRect(x, bbox.top, pixel, bbox.height);
      }
      ctx.restore();
    }
  }

  // The legend shows the values under the pointer, or the latest ones.
  describe(plot) {
    const left = plot.cursor.left, pointing = left >= 0, x = pointing ? plot.posToVal(left, "x") : Infinity;
    const several = this.board.runs.length > 1;
    const entries = this.lines.map((line, index) => {
      const [xs, ys] = this.tables[index];
      const label = several ? (line.place ? "" : line.run.name) : this.spec.keys.length > 1 && line.label;
      const swatch = styled(el("i", line.dash.length ? "dashed" : ""), { "--colour": colour(line.series) });
      const value = ys[Math.max(0, xs.findLastIndex((place) => place <= x))];
      return xs.length > 0 && el("span", "", swatch, label, el("b", "", show(value, this.unit)));
    });
    const dashed = several && this.spec.keys.length > 1 && el("span", "", `dashed: ${this.lines[1].label.toLowerCase()}`);
    fill(this.legend, entries, dashed);
    const near = pointing && plot.over.matches(":hover")
      ? this.events.filter((event) => Math.abs(plot.valToPos(event[this.spec.x], "x") - left) < 5) : [];
    const event = near.find(({ kind }) => kind !== "checkpoint") ?? near[0];
    this.hint.textContent = event ? `${show(event.seconds, "seconds")}: ${event.text}${event.count > 1 ? ` (${event.count} such)` : ""}` : "";
  }

  remove() {
    this.plot?.destroy();
    this.card.remove();
  }
}

export class Board {
  constructor(runs, catalog) {
    Object.assign(this, { runs, catalog, charts: [], zoom: {} });
  }

  // Charts are made anew when the set of them or the theme changes, and otherwise only given new data.
  draw(selected, axis) {
    this.selected = selected;
    const specs = layout(this.runs, axis), shape = JSON.stringify([specs, resolved("--grid")]);
    if (shape !== this.shape) {
      const scrolled = scrollY;
      this.charts.forEach((chart) => chart.remove());
      this.charts = specs.map((spec) => new Chart(spec, this));
      this.shape = shape;
      requestAnimationFrame(() => scrollTo(0, scrolled));
    }
    this.charts.forEach((chart) => chart.draw());
  }

  zoomTo(axis, range) {
    this.zoom[axis] = range;
    this.charts.filter((chart) => chart.spec.x === axis).forEach((chart) => chart.draw());
  }
}
