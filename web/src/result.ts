// A result as a table, a map, a time series or a depth profile.
import type { Table } from "apache-arrow";
import { cellText, isNumber, isTime, numbersOf, rolesOf } from "./columns";
import { box, button, choice, element, fill, labelled, tableOf } from "./dom";
import { Plot } from "./plot";
import type { Axis, Picture } from "./plot";
import { scroller } from "./scroller";

const MOST_COLUMNS = 300;
const LONGEST_CELL = 1000;
const NONE = "(none)";

function grid(table: Table): HTMLElement {
  const fields = table.schema.fields.slice(0, MOST_COLUMNS);
  const columns = fields.map((_, i) => table.getChildAt(i)!);
  const headings = ["", ...fields.map((field) => field.name)];
  if (table.numCols > MOST_COLUMNS) headings.push(`and ${table.numCols - MOST_COLUMNS} more`);
  const cell = (row: number, i: number): HTMLElement => {
    const text = cellText(columns[i], row)?.slice(0, LONGEST_CELL);
    const className = text === undefined ? "null" : isNumber(fields[i]) ? "number" : "text";
    return element("div", { className, title: text ?? "" }, text ?? "NULL");
  };
  const line = (row: number): (HTMLElement | string)[] => [
    String(row + 1),
    ...fields.map((_, i) => cell(row, i)),
  ];
  return box(
    "grid",
    scroller(table.numRows, (rows) => tableOf(headings, rows.map(line))),
  );
}

function chart(table: Table, kind: Picture["kind"]): HTMLElement {
  const fields = table.schema.fields.filter((field) => isNumber(field) || isTime(field));
  const names = fields.map((field) => field.name);
  const { longitude, latitude, time, depth } = rolesOf(fields);
  const measured = fields.filter(
    (field) => isNumber(field) && ![longitude, latitude, depth].includes(field.name),
  );
  const value = (measured.findLast((field) => /^Float/.test(String(field.type))) ?? measured[0])
    ?.name;
  const guesses = {
    map: [longitude, latitude, value],
    series: [time, value, depth],
    profile: [value, depth, time],
  }[kind];
  const titles = {
    map: ["Longitude", "Latitude"],
    series: ["Time", "Value"],
    profile: ["Value", "Depth"],
  }[kind];
  const pickers = guesses.map((guess) => choice([NONE, ...names], guess));
  const place = box("place");
  const axis = ({ selectedIndex }: HTMLSelectElement): Axis | undefined => {
    const field = fields[selectedIndex - 1];
    const column = field && table.getChildAt(table.schema.fields.indexOf(field));
    return column
      ? { name: field.name, values: numbersOf(column), isTime: isTime(field) }
      : undefined;
  };
  const draw = (): void => {
    const [x, y, colour] = pickers.map(axis);
    if (!x || !y)
      return fill(
        place,
        box("hint", `Choose the columns for ${titles.join(" and ").toLowerCase()}.`),
      );
    if (kind === "map")
      x.values = x.values.map((degrees) => (degrees > 180 ? degrees - 360 : degrees));
    fill(place, new Plot({ kind, x, y, colour }).view);
  };
  for (const picker of pickers) picker.onchange = draw;
  draw();
  const controls = [...titles, "Colour"].map((title, i) => labelled(title, pickers[i]));
  const hint = element("small", {}, "Scroll to zoom, drag to move, double-click to reset");
  return box("chart", box("bar", ...controls, hint), place);
}

const VIEWS: Record<string, (table: Table) => HTMLElement> = {
  Table: grid,
  Map: (table) => chart(table, "map"),
  "Time series": (table) => chart(table, "series"),
  Profile: (table) => chart(table, "profile"),
};

export class ResultPane {
  private readonly tabs = box("tabs");
  private readonly body = box("place");
  readonly view = box("result", this.tabs, this.body);
  private chosen = "Table";

  constructor() {
    this.clear("Pick a dataset or write a query, then run it.");
  }

  clear(hint = ""): void {
    fill(this.tabs);
    fill(this.body, box("hint", hint));
  }

  show(table: Table, name = this.chosen): void {
    this.chosen = name;
    const tab = (other: string): HTMLElement =>
      button(other, () => this.show(table, other), other === name ? "chosen" : "");
    fill(this.tabs, ...Object.keys(VIEWS).map(tab));
    fill(this.body, VIEWS[name](table));
  }
}
