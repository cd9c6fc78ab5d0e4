// Points on a canvas. Those that share a pixel are drawn once, so any number of them is quick.
import { geoEquirectangular, geoPath } from "d3-geo";
import { scaleLinear, scaleUtc } from "d3-scale";
import type { ScaleLinear } from "d3-scale";
import { interpolateViridis } from "d3-scale-chromatic";
import { feature } from "topojson-client";
import { base } from "./api";
import { box, element } from "./dom";

export type Range = [low: number, high: number];
export type Area = { x: Range; y: Range };
type Scale = ScaleLinear<number, number>;

export interface Axis {
  name: string;
  values: Float64Array;
  isTime?: boolean;
}

export interface Picture {
  kind: "map" | "series" | "profile";
  x: Axis;
  y: Axis;
  colour?: Axis;
  /** Makes dragging choose an area, instead of moving the view. */
  onChoose?: (area: Area) => void;
}

const MARGIN = { left: 58, right: 14, top: 24, bottom: 38 };
const BARE_MARGIN = { left: 0, right: 0, top: 0, bottom: 0 };
const PALETTE = Array.from({ length: 256 }, (_, i) => interpolateViridis(i / 255));
const ACCENT = "#0b6fa4";
const INKS = Uint32Array.from(PALETTE, (colour) => inkOf(`${colour}ff`));
const PLAIN_INK = inkOf(`${ACCENT}aa`);

let land: Promise<Path2D> | undefined;

/** #rrggbbaa as a pixel of ImageData. */
function inkOf(colour: string): number {
  const bytes = Uint8Array.from(colour.slice(1).match(/../g)!, (pair) => parseInt(pair, 16));
  return new Uint32Array(bytes.buffer)[0];
}

/** In degrees east and south. */
async function loadLand(): Promise<Path2D> {
  const topology = await (await fetch(`${base}/assets/land.json`)).json();
  const degrees = geoEquirectangular()
    .precision(0)
    .scale(180 / Math.PI)
    .translate([0, 0]);
  return new Path2D(geoPath(degrees)(feature(topology, topology.objects.land))!);
}

function extent(values: Float64Array): Range {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (!Number.isFinite(value)) continue;
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return low > high ? [0, 1] : low < high ? [low, high] : [low - 1, high + 1];
}

function zoomed([low, high]: Range, factor: number, centre = (low + high) / 2): Range {
  return [centre + (low - centre) * factor, centre + (high - centre) * factor];
}

/** The spacing of values that lie on a regular grid; else 0. */
function gridStep(values: Float64Array): number {
  const distinct = new Set<number>();
  for (const value of values) if (!Number.isNaN(value) && distinct.add(value).size > 5000) return 0;
  const sorted = Float64Array.from(distinct).sort();
  const steps = sorted
    .slice(1)
    .map((value, i) => value - sorted[i])
    .sort();
  return steps.length > 2 && steps[Math.floor(steps.length * 0.8)] < steps[0] * 1.05 ? steps[0] : 0;
}

function ticksOf(axis: Axis, [low, high]: number[], count: number): [number, string][] {
  if (axis.isTime) {
    const scale = scaleUtc([low, high], [0, 1]);
    return scale.ticks(count).map((time) => [+time, scale.tickFormat()(time)]);
  }
  const scale = scaleLinear([low, high], [0, 1]);
  return scale.ticks(count).map((value) => [value, scale.tickFormat(count)(value)]);
}

export class Plot {
  private readonly canvas = element("canvas", { role: "img" });
  readonly view = box("plot", this.canvas);
  private readonly pen = this.canvas.getContext("2d")!;
  private readonly margin: typeof MARGIN;
  private readonly colours?: Range;
  private readonly steps: [number, number];
  private area!: Area;
  private x: Scale = scaleLinear();
  private y: Scale = scaleLinear();
  private land?: Path2D;
  private chosen?: Area;
  private frame = 0;

  constructor(private readonly picture: Picture) {
    const { kind, x, y, colour } = picture;
    this.margin = picture.onChoose ? BARE_MARGIN : MARGIN;
    this.colours = colour && extent(colour.values);
    this.steps = kind === "map" ? [gridStep(x.values), gridStep(y.values)] : [0, 0];
    this.canvas.ariaLabel = `${kind} of ${y.name} against ${x.name}`;
    if (kind === "map")
      void (land ??= loadLand()).then((shape) => {
        this.land = shape;
        this.redraw();
      });
    this.fit();
    this.listen();
    new ResizeObserver(() => this.redraw()).observe(this.view);
  }

  mark(area?: Area): void {
    this.chosen = area;
    this.redraw();
  }

  fit(x = extent(this.picture.x.values), y = extent(this.picture.y.values)): void {
    this.area = { x: zoomed(x, 1.12), y: zoomed(y, 1.12) };
    this.redraw();
  }

  private listen(): void {
    const at = (event: MouseEvent): Range => [
      this.x.invert(event.offsetX),
      this.y.invert(event.offsetY),
    ];
    const ordered = (a: number, b: number): Range => [Math.min(a, b), Math.max(a, b)];
    const { canvas, picture } = this;
    canvas.ondblclick = () => this.fit();
    canvas.onwheel = (event) => {
      event.preventDefault();
      const [factor, [x, y]] = [event.deltaY > 0 ? 1.25 : 0.8, at(event)];
      this.area = { x: zoomed(this.area.x, factor, x), y: zoomed(this.area.y, factor, y) };
      this.redraw();
    };
    canvas.onpointerdown = (down) => {
      const [x0, y0] = at(down);
      const [area, perPixelX, perPixelY] = [
        this.area,
        this.x.invert(1) - this.x.invert(0),
        this.y.invert(1) - this.y.invert(0),
      ];
      const moved = ([low, high]: Range, by: number): Range => [low - by, high - by];
      canvas.setPointerCapture(down.pointerId);
      canvas.onlostpointercapture = () => (canvas.onpointermove = null);
      canvas.onpointermove = (event) => {
        const [x, y] = at(event);
        if (picture.onChoose && !down.shiftKey)
          return picture.onChoose({ x: ordered(x0, x), y: ordered(y0, y) });
        this.area = {
          x: moved(area.x, (event.offsetX - down.offsetX) * perPixelX),
          y: moved(area.y, (event.offsetY - down.offsetY) * perPixelY),
        };
        this.redraw();
      };
    };
  }

  private redraw(): void {
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.draw());
  }

  private draw(): void {
    const { pen, margin, picture } = this;
    const { clientWidth, clientHeight } = this.view;
    const [width, height] = [
      clientWidth - margin.left - margin.right,
      clientHeight - margin.top - margin.bottom,
    ];
    if (width <= 0 || height <= 0) return;
    this.canvas.width = clientWidth * devicePixelRatio;
    this.canvas.height = clientHeight * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    let { x, y } = this.area;
    if (picture.kind === "map") {
      const stretch = width / (x[1] - x[0]) / (height / (y[1] - y[0]));
      [x, y] = [zoomed(x, Math.max(1, stretch)), zoomed(y, Math.max(1, 1 / stretch))];
    }
    const downwards = [margin.top, margin.top + height];
    this.x = scaleLinear(x, [margin.left, margin.left + width]);
    this.y = scaleLinear(y, picture.kind === "profile" ? downwards : downwards.toReversed());
    pen.save();
    pen.rect(margin.left, margin.top, width, height);
    pen.clip();
    this.drawBackground(clientWidth, clientHeight);
    if (picture.onChoose) this.drawChosen();
    else this.drawPoints(clientWidth, clientHeight);
    if (picture.kind === "series") this.drawMeanLine(clientWidth);
    pen.restore();
    if (!picture.onChoose) this.drawAxes(width, height);
  }

  private drawBackground(width: number, height: number): void {
    const { pen, x, y } = this;
    pen.fillStyle = this.picture.kind === "map" ? "#e3f0f7" : "#f6f8fa";
    pen.fillRect(0, 0, width, height);
    if (!this.land) return;
    const coast = new Path2D();
    coast.addPath(this.land, { a: x(1) - x(0), d: y(0) - y(1), e: x(0), f: y(0) });
    [pen.fillStyle, pen.strokeStyle, pen.lineWidth] = ["#f1ede3", "#9b9686", 0.6];
    pen.fill(coast);
    pen.stroke(coast);
  }

  private drawChosen(): void {
    const { pen, x, y, chosen } = this;
    if (!chosen) return;
    pen.beginPath();
    pen.rect(
      x(chosen.x[0]),
      y(chosen.y[1]),
      x(chosen.x[1]) - x(chosen.x[0]),
      y(chosen.y[0]) - y(chosen.y[1]),
    );
    [pen.fillStyle, pen.strokeStyle, pen.lineWidth] = [`${ACCENT}33`, ACCENT, 1.5];
    pen.fill();
    pen.stroke();
  }

  /** Calls `visit` with the pixel of each row that has one in view, without a scale's overhead. */
  private eachPoint(
    width: number,
    visit: (column: number, line: number, row: number) => void,
  ): void {
    const [xs, ys] = [this.picture.x.values, this.picture.y.values];
    const [[x0, x1], [left, right]] = [this.x.domain(), this.x.range()];
    const [[y0, y1], [bottom, top]] = [this.y.domain(), this.y.range()];
    const [perX, perY] = [(right - left) / (x1 - x0), (top - bottom) / (y1 - y0)];
    for (let row = 0; row < xs.length; row++) {
      const [column, line] = [left + (xs[row] - x0) * perX, bottom + (ys[row] - y0) * perY];
      if (column >= 0 && column < width && Number.isFinite(line))
        visit(Math.floor(column), line, row);
    }
  }

  private drawPoints(width: number, height: number): void {
    const { pen, x, y, steps } = this;
    const values = this.picture.colour?.values;
    const [sums, counts] = [new Float64Array(width * height), new Uint32Array(width * height)];
    let filled = 0;
    this.eachPoint(width, (column, line, row) => {
      const [pixel, value] = [Math.floor(line) * width + column, values ? values[row] : 0];
      if (line < 0 || line >= height || !Number.isFinite(value)) return;
      sums[pixel] += value;
      if (!counts[pixel]++) filled++;
    });
    const dot = filled < 2000 ? 6 : filled < 20_000 ? 3 : 1;
    const [wide, tall] =
      steps[0] && steps[1]
        ? [Math.ceil(x(steps[0]) - x(0)), Math.ceil(y(0) - y(steps[1]))]
        : [dot, dot];
    const [low, high] = this.colours ?? [0, 1];
    const image = new ImageData(width, height);
    const pixels = new Uint32Array(image.data.buffer);
    for (let pixel = 0; pixel < counts.length; pixel++) {
      if (!counts[pixel]) continue;
      const shade = ((sums[pixel] / counts[pixel] - low) / (high - low)) * (PALETTE.length - 1);
      const ink = values ? INKS[Math.round(shade)] : PLAIN_INK;
      const [left, top] = [(pixel % width) - (wide >> 1), Math.floor(pixel / width) - (tall >> 1)];
      const [start, end] = [Math.max(left, 0), Math.min(left + wide, width)];
      for (let line = Math.max(top, 0); line < Math.min(top + tall, height); line++)
        for (let column = start; column < end; column++) pixels[line * width + column] = ink;
    }
    const layer = new OffscreenCanvas(width, height);
    layer.getContext("2d")!.putImageData(image, 0, 0);
    pen.imageSmoothingEnabled = false;
    pen.drawImage(layer, 0, 0);
  }

  private drawMeanLine(width: number): void {
    const { pen } = this;
    const [sums, counts] = [new Float64Array(width), new Uint32Array(width)];
    this.eachPoint(width, (column, line) => {
      sums[column] += line;
      counts[column]++;
    });
    pen.beginPath();
    counts.forEach((count, column) => count && pen.lineTo(column, sums[column] / count));
    [pen.strokeStyle, pen.lineWidth] = ["#c2410c", 1.5];
    pen.stroke();
  }

  private drawAxes(width: number, height: number): void {
    const { pen, x, y, picture, colours } = this;
    const { left, top } = MARGIN;
    const write = (text: string, align: CanvasTextAlign, column: number, line: number): void => {
      [pen.fillStyle, pen.textAlign] = ["#44515c", align];
      pen.fillText(text, column, line);
    };
    [pen.font, pen.textBaseline] = ["12px system-ui, sans-serif", "middle"];
    for (const [value, text] of ticksOf(picture.x, x.domain(), width / 140))
      write(text, "center", x(value), top + height + 11);
    for (const [value, text] of ticksOf(picture.y, y.domain(), height / 50))
      write(text, "right", left - 6, y(value));
    write(picture.x.name, "center", left + width / 2, top + height + 28);
    write(
      picture.kind === "series" ? `${picture.y.name} (the line is the mean)` : picture.y.name,
      "left",
      8,
      top / 2,
    );
    if (!picture.colour || !colours) return;
    const [low, high] = colours.map((value) =>
      picture.colour?.isTime
        ? new Date(value).toJSON()?.slice(0, 10)
        : String(+value.toPrecision(4)),
    );
    const start = left + width - PALETTE.length / 2 - pen.measureText(high).width - 6;
    write(`${picture.colour.name}   ${low}`, "right", start - 6, top / 2);
    write(high, "right", left + width, top / 2);
    PALETTE.forEach((colour, i) => {
      pen.fillStyle = colour;
      pen.fillRect(start + Math.floor(i / 2), top / 2 - 5, 1, 10);
    });
  }
}
