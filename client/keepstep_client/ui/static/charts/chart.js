// <ks-chart .spec=${...}> draws with uPlot, which stays quick with hundreds of thousands of points.
//
//   label, height   Its name for screen readers, and its height in pixels
//   x               `kind` (time, step or number), `range`, and perhaps `ticks` as [position, label]
//   y               Perhaps `isLog`, `isCount` or `range`
//   title, key      What stands before and after its legend. `headroom` is the space for marks above it.
//   lines           See lines.js
//   pauses          Stretches of x, as [from, to]
//   marks           See marks.js
//   zoom            See zoom.js. Without it, the chart stands still.
//   readsNearest    With too many lines for a legend, only the one under the pointer is named

import { html, render } from "../lit.js";
import { colour, theme } from "../theme.js";
import uPlot from "../vendor/uplot/uPlot.esm.js";
import { axes, scales } from "./axes.js";
import { legend } from "./legend.js";
import { marksOn, shadePauses } from "./marks.js";
import { zoomByKeys, zoomByWheel } from "./zoom.js";

// Up to so many, each of a line's points is shown.
const FEW_POINTS = 40;

class Chart extends HTMLElement {
  #spec;
  #plot;
  #shape;
  #drawn = [];
  #nearest;
  #legend = Object.assign(document.createElement("div"), { className: "legend" });
  #area = Object.assign(document.createElement("div"), { className: "area", tabIndex: 0, role: "group" });
  #resizes = new ResizeObserver(() => this.#update());

  constructor() {
    super();
    this.#area.addEventListener("keydown", (event) => zoomByKeys(event, this.#spec.zoom));
  }

  set spec(spec) {
    this.#spec = spec;
    this.#update();
  }

  connectedCallback() {
    this.append(this.#legend, this.#area);
    this.#resizes.observe(this.#area);
    this.#update();
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
    this.#plot?.destroy();
    this.#plot = this.#shape = undefined;
  }

  /** Shows where the pointer is in another chart on the same axis. */
  pointAt(left) {
    this.#plot?.setCursor({ left, top: -10 }, false);
    this.#read();
  }

  #update() {
    const { label, height, x, y = {}, lines, zoom } = this.#spec;
    const width = this.#area.clientWidth;
    if (!width) return;
    const looks = lines.map((each) => [each.colour, each.dash, each.width, each.xs.length <= FEW_POINTS]);
    const shape = JSON.stringify([theme(), height, x.kind, y.isLog, looks]);
    const columns = lines.flatMap((each) => [each.xs, each.ys]);
    this.#area.ariaLabel = zoom ? `${label}. Plus and minus zoom, the arrows move, and 0 shows all.` : label;
    this.#area.tabIndex = zoom ? 0 : -1;
    if (shape !== this.#shape) {
      this.#plot?.destroy();
      this.#nearest = undefined;
      this.#plot = new uPlot(this.#options(width), this.#data(), this.#area);
      this.#listen(this.#plot);
    } else {
      if (width !== this.#plot.width) this.#plot.setSize({ width, height });
      if (columns.some((each, at) => each !== this.#drawn[at])) this.#plot.setData(this.#data());
      this.#plot.setScale("x", { min: x.range[0], max: x.range[1] });
    }
    [this.#shape, this.#drawn] = [shape, columns];
    this.#read();
  }

  /** uPlot wants one column of x for all lines, and draws no axes without points. */
  #data() {
    const tables = this.#spec.lines.map((each) => [each.xs, each.ys]);
    if (!tables.some(([xs]) => xs.length))
      return [this.#spec.x.range, ...(tables.length ? tables : [0]).map(() => [null, null])];
    return tables.length === 1 ? tables[0] : uPlot.join(tables);
  }

  #options(width) {
    const { height, lines, zoom, readsNearest, headroom = 8 } = this.#spec;
    return {
      width,
      height,
      padding: [headroom, 28, 0, 0],
      legend: { show: false },
      scales: scales(() => this.#spec),
      axes: axes(() => this.#spec),
      series: [
        {},
        ...(lines.length ? lines.map((each, at) => seriesOf(each, () => this.#nearest === at + 1)) : [{}]),
      ],
      focus: { alpha: 0.35 },
      cursor: {
        x: Boolean(zoom),
        y: false,
        points: { show: false },
        focus: { prox: readsNearest ? 24 : -1 },
        drag: { x: Boolean(zoom), setScale: false, dist: 4 },
        bind: { dblclick: () => () => this.#spec.zoom?.to(null) },
        dataIdx: readsNearest ? nearestPoint : undefined,
      },
      hooks: {
        drawAxes: [(plot) => shadePauses(plot, this.#spec.pauses ?? [])],
        draw: [(plot) => this.#mark(plot)],
        setCursor: [(plot) => this.#point(plot.cursor.left)],
        setSeries: [(_, at) => (this.#nearest = at)],
        setSelect: [(plot) => this.#zoomToSelection(plot)],
      },
    };
  }

  #listen(plot) {
    const onWheel = (event) => zoomByWheel(event, this.#spec.zoom, plot.over.getBoundingClientRect());
    plot.over.addEventListener("wheel", onWheel, { passive: false });
    plot.over.append(Object.assign(document.createElement("div"), { className: "marks" }));
  }

  #mark(plot) {
    render(html`${marksOn(plot, this.#spec)}`, plot.over.querySelector(".marks"));
  }

  #point(left) {
    this.#read();
    for (const other of this.closest(".stack")?.querySelectorAll("ks-chart") ?? []) {
      if (other !== this) other.pointAt(left);
    }
  }

  #read() {
    const { lines, readsNearest } = this.#spec;
    const left = this.#plot?.cursor.left;
    const few = () =>
      this.#nearest ? [lines[this.#nearest - 1]] : lines.filter((each) => each.tag).reverse();
    const named = readsNearest ? few() : lines;
    render(legend(this.#spec, named, left >= 0 ? this.#plot.posToVal(left, "x") : undefined), this.#legend);
  }

  #zoomToSelection(plot) {
    const { left, width } = plot.select;
    plot.setSelect({ width: 0, height: 0 }, false);
    if (width > 0) this.#spec.zoom?.to([plot.posToVal(left, "x"), plot.posToVal(left + width, "x")]);
  }
}

function seriesOf(line, isNearest) {
  const [stroke, strong] = [line.colour, "text"].map(colour);
  return {
    stroke: () => (isNearest() && !line.tag ? strong : stroke),
    width: line.width,
    pxAlign: Boolean(line.isLevel),
    dash: line.dash.map((each) => each * devicePixelRatio),
    fill: line.isLevel ? `${stroke}22` : undefined,
    ...(line.isLevel && { paths: uPlot.paths.stepped({ align: 1 }) }),
    points: { show: !line.isLevel && line.width > 1 && line.xs.length <= FEW_POINTS, size: 5, fill: stroke },
  };
}

/** A line has no value where only others have a point. */
function nearestPoint(plot, series, at) {
  const values = plot.data[series];
  for (let away = 0; away < values.length; away++) {
    for (const each of [at - away, at + away]) if (values[each] != null) return each;
  }
  return at;
}

customElements.define("ks-chart", Chart);

export const chart = (spec) => html`<ks-chart .spec=${spec}></ks-chart>`;
