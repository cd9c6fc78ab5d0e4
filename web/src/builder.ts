// What one source holds, and a query made by picking columns, a time range and a box.
import type { Field } from "apache-arrow";
import { answer, rowsOf, sqlText } from "./api";
import { cellText, isNumber, isTime, rolesOf } from "./columns";
import type { Roles } from "./columns";
import { box, button, choice, element, fill, labelled, problem, tableOf } from "./dom";
import { sqlName, vocabulary } from "./editor";
import { Plot } from "./plot";
import type { Area, Range } from "./plot";
import { sqlOf } from "./sources";
import type { Source } from "./sources";

const FIRST_COLUMNS = 12;
const RANGE_PATIENCE_MILLISECONDS = 3000;
const CHOSEN_GRID = "the chosen grid";

/** A row of list_variables. */
interface Variable {
  file_name: string;
  reader: string;
  name: string;
  length: number | null;
  dimensions: string | null;
  long_name: string | null;
  on_grid: boolean;
}

/** The first row of `SELECT list FROM from`, as text. */
async function firstRow(
  list: string[],
  from: string,
  signal: AbortSignal,
): Promise<(string | null)[]> {
  if (!list.length) return [];
  const named = list.map((item, i) => `${item} AS c${i}`).join(", ");
  const { table } = await answer(`SELECT ${named} FROM ${from} LIMIT 1`, signal);
  return list.map((_, i) => (table.numRows ? cellText(table.getChildAt(i)!, 0) : null));
}

class Builder {
  private readonly roles: Roles;
  private readonly ticks: HTMLInputElement[];
  private readonly rangeCells: HTMLElement[];
  private readonly rangeNote = box("note");
  private readonly dates = [0, 1].map(() => element("input", { type: "date" }));
  private readonly edges = [0, 1, 2, 3].map(() =>
    element("input", { type: "number", step: "any" }),
  );
  private readonly limit = element("input", { type: "number", min: "0", placeholder: "all" });
  private readonly map: Plot;
  private mayPassDateLine = true;

  constructor(
    private readonly from: string,
    private readonly fields: Field[],
    private readonly signal: AbortSignal,
    private readonly onQuery: (sql: string) => void,
  ) {
    this.roles = rolesOf(fields);
    const isAxis = (field: Field): boolean => Object.values(this.roles).includes(field.name);
    this.ticks = fields.map((field, i) =>
      element("input", { type: "checkbox", checked: i < FIRST_COLUMNS || isAxis(field) }),
    );
    this.rangeCells = fields.map(() => element("span"));
    const [x, y] = [180, 80].map((most) => ({
      name: "degrees",
      values: Float64Array.of(-most, most),
    }));
    this.map = new Plot({ kind: "map", x, y, onChoose: (area) => this.setEdges(area) });
  }

  view(attributes: Map<string, string | null>, variables: Variable[]): HTMLElement {
    const rows = this.fields.map((field, i) => {
      const variable = variables.find(({ name, length }) => name === field.name && length === null);
      const title = [variable?.long_name, field.type, variable?.dimensions]
        .filter(Boolean)
        .join("\n");
      const units = isTime(field) ? "UTC" : attributes.get(`${field.name}.units`);
      return [element("label", { title }, this.ticks[i], field.name), units, this.rangeCells[i]];
    });
    const { time, longitude, latitude } = this.roles;
    const view = box(
      "picks",
      tableOf(["Column", "Units", "Range"], rows),
      this.rangeNote,
      time &&
        box(
          "fields",
          labelled("From", this.dates[0]),
          labelled("Up to and including", this.dates[1]),
        ),
      longitude && latitude && this.areaPicker(),
      box("fields", labelled("Most rows", this.limit)),
      attributes.size > 0 &&
        element(
          "details",
          {},
          element("summary", {}, "Attributes"),
          tableOf(["Name", "In the first row"], [...attributes]),
        ),
    );
    view.oninput = () => this.write();
    return view;
  }

  private areaPicker(): HTMLElement {
    const edges = ["West", "East", "South", "North"].map((name, i) =>
      labelled(name, this.edges[i]),
    );
    const hint = element("small", {}, "Drag a box on the map. Scroll zooms; Shift-drag moves.");
    return box(
      "area",
      this.map.view,
      hint,
      box(
        "fields",
        ...edges,
        button("Clear", () => this.setEdges()),
      ),
    );
  }

  private setEdges(area?: Area): void {
    const within = (range: Range, most: number): string[] =>
      range.map((degrees) => Math.max(-most, Math.min(most, degrees)).toFixed(2));
    const values = area ? [...within(area.x, 180), ...within(area.y, 90)] : [];
    this.edges.forEach((edge, i) => (edge.value = values[i] ?? ""));
    this.write();
  }

  private areaConditions(): string[] {
    const given = this.edges.map((edge) => (edge.value ? edge.valueAsNumber : undefined));
    const [west = -180, east = 180, south = -90, north = 90] = given;
    const { longitude, latitude } = this.roles;
    const isSet = given.some((edge) => edge !== undefined);
    this.map.mark(isSet ? { x: [west, east], y: [south, north] } : undefined);
    if (!isSet || !longitude || !latitude) return [];
    // Files count longitude from -180 or from 0, and a box may cross the date line.
    const end = west > east ? east + 360 : east;
    const turns = [0, end > 180 && -360, west < 0 && this.mayPassDateLine && 360].filter(
      (turn) => turn !== false,
    );
    const spans = turns.map(
      (turn) =>
        `${sqlName(longitude)} BETWEEN ${+(west + turn).toFixed(8)} AND ${+(end + turn).toFixed(8)}`,
    );
    return [
      spans.length > 1 ? `(${spans.join(" OR ")})` : spans[0],
      `${sqlName(latitude)} BETWEEN ${south} AND ${north}`,
    ];
  }

  write(): void {
    const time = sqlName(this.roles.time ?? "");
    const [first, last] = this.dates.map((date) => date.value);
    const conditions = [
      first && `${time} >= DATE ${sqlText(first)}`,
      last && `${time} < DATE ${sqlText(last)} + INTERVAL 1 DAY`,
      ...this.areaConditions(),
    ].filter(Boolean);
    const columns = this.fields
      .filter((_, i) => this.ticks[i].checked)
      .map((field) => sqlName(field.name));
    const lines = [
      `SELECT ${columns.join(", ") || "count(*)"}`,
      `FROM ${this.from}`,
      conditions.length && `WHERE ${conditions.join("\n  AND ")}`,
      this.limit.value && `LIMIT ${Math.trunc(this.limit.valueAsNumber)}`,
    ];
    this.onQuery(lines.filter(Boolean).join("\n"));
  }

  /** It reads all the data, so unasked it gives up soon. */
  async findRanges(isAsked = false): Promise<void> {
    const ranged = this.fields.filter((field) => isNumber(field) || isTime(field));
    const list = ranged.flatMap(({ name }) => [`min(${sqlName(name)})`, `max(${sqlName(name)})`]);
    const patience = isAsked ? this.signal : AbortSignal.timeout(RANGE_PATIENCE_MILLISECONDS);
    fill(this.rangeNote, "Finding ranges…");
    try {
      const cells = await firstRow(list, this.from, AbortSignal.any([this.signal, patience]));
      this.showRanges(new Map(ranged.map(({ name }, i) => [name, cells.slice(2 * i, 2 * i + 2)])));
      fill(this.rangeNote);
    } catch (error) {
      if (patience.aborted) this.offerRanges();
      else fill(this.rangeNote, problem(error));
    }
  }

  offerRanges(): void {
    fill(
      this.rangeNote,
      button("Find ranges (reads all the data)", () => this.findRanges(true)),
    );
  }

  private showRanges(ranges: Map<string | undefined, (string | null)[]>): void {
    this.fields.forEach((field, i) => {
      const range = ranges.get(field.name);
      const short = (text: string | null): string =>
        isTime(field)
          ? String(text).split(" ")[0]
          : text?.includes(".")
            ? String(+Number(text).toPrecision(5))
            : String(text);
      if (range)
        fill(this.rangeCells[i], range[0] === null ? "no values" : range.map(short).join(" to "));
      this.rangeCells[i].title = range?.join(" to ") ?? "";
    });
    const [x, y] = [this.roles.longitude, this.roles.latitude].map((name) =>
      ranges.get(name)?.map(Number),
    );
    if (!x || !y) return;
    this.mayPassDateLine = x[1] > 180;
    if (!this.mayPassDateLine) this.map.fit([x[0] - 10, x[1] + 10], [y[0] - 10, y[1] + 10]);
  }
}

export class SourcePane {
  readonly view = box("source");
  private current = new AbortController();

  constructor(private readonly editor: { text: string }) {}

  async show(source: Source, grid = CHOSEN_GRID): Promise<void> {
    const textBefore = this.editor.text;
    this.current.abort();
    const { signal } = (this.current = new AbortController());
    const title = element("h2", {}, source.name);
    fill(this.view, title, box("hint", "Reading…"));
    try {
      const opened = source.sample ?? source;
      const listing = `FROM list_variables(${sqlOf(opened)})`;
      const variables = source.kind === "table" ? [] : await rowsOf<Variable>(listing, signal);
      const [from, fromOpened] = [source, opened]
        .map(sqlOf)
        .map((sql) => (grid === CHOSEN_GRID ? sql : `${variables[0].reader}(${sql}, ${grid})`));
      const all = (await answer(`SELECT * FROM ${fromOpened} LIMIT 0`, signal)).table.schema.fields;
      const isAttribute = ({ name }: Field): boolean =>
        name.includes(".") &&
        !/\.(lower|upper|index)$/.test(name) &&
        (source.kind === "table" || variables.length > 0);
      const names = all.filter(isAttribute).map((field) => field.name);
      const values = await firstRow(names.map(sqlName), fromOpened, signal);
      const builder = new Builder(
        from,
        all.filter((field) => !isAttribute(field)),
        signal,
        (sql) => (this.editor.text = sql),
      );
      const picks = builder.view(new Map(names.map((name, i) => [name, values[i]])), variables);
      fill(
        this.view,
        title,
        variables.length > 0 && this.dimensions(source, variables, grid),
        source.sample && box("note", "The columns are the first file's. Others may have more."),
        picks,
      );
      vocabulary.columns = all.map((field) => sqlName(field.name));
      if (this.editor.text === textBefore) builder.write(); // what was typed meanwhile stays
      if (source.sample) builder.offerRanges();
      else await builder.findRanges();
    } catch (error) {
      if (!signal.aborted) fill(this.view, title, problem(error));
    }
  }

  private dimensions(source: Source, variables: Variable[], grid: string): HTMLElement {
    const sizes = variables
      .filter((row) => row.length !== null && row.on_grid)
      .map((row) => `${row.name} ${row.length}`);
    const others = variables.filter((row) => !row.on_grid).flatMap((row) => row.dimensions ?? []);
    const picker = choice([CHOSEN_GRID, ...new Set(others)], grid);
    picker.onchange = () => this.show(source, picker.value);
    return box(
      "note",
      grid === CHOSEN_GRID &&
        sizes.join(" × ") + (source.kind === "glob" ? " in the first file" : ""),
      others.length > 0 && box("fields", labelled("Rows along", picker)),
    );
  }
}
