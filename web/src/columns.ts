// What a result's columns mean, and their cells as text and as numbers.
import { DataType, Precision, TimeUnit, util } from "apache-arrow";
import type { Field, Vector } from "apache-arrow";

export type Roles = Record<"longitude" | "latitude" | "time" | "depth", string | undefined>;

const ARRIVAL = "insert_timestamp"; // every ingested table has it, before the readings' own time

export function isTime({ type }: Field): boolean {
  return DataType.isTimestamp(type) || DataType.isDate(type);
}

export function isNumber({ type }: Field): boolean {
  return DataType.isInt(type) || DataType.isFloat(type) || DataType.isDecimal(type);
}

export function rolesOf(fields: Field[]): Roles {
  const named = (pattern: RegExp): string | undefined =>
    fields.find((field) => isNumber(field) && pattern.test(field.name))?.name;
  const times = fields.filter(isTime).map((field) => field.name);
  return {
    longitude: named(/^(nav_)?(lon|long|longitude)$/i),
    latitude: named(/^(nav_)?(lat|latitude)$/i),
    time:
      times.find((name) => /^(time|juld)$/i.test(name)) ??
      times.find((name) => name !== ARRIVAL) ??
      times[0],
    depth: named(/^(depth|deph|pres|pressure|z|lev|level)$/i),
  };
}

/** Times are milliseconds since 1970, and NULL is NaN. */
export function numbersOf(column: Vector): Float64Array {
  const type: DataType = column.type;
  const numbers = new Float64Array(column.length);
  let at = 0;
  if (DataType.isDecimal(type) || DataType.isDate(type)) {
    const scale = DataType.isDecimal(type) ? type.scale : undefined;
    for (const cell of column)
      numbers[at++] = cell === null ? NaN : scale === undefined ? cell : +decimalText(cell, scale);
    return numbers;
  }
  // The buffers are far quicker than the column's iterator.
  const factor = DataType.isTimestamp(type) ? 1000 ** (1 - type.unit) : 1;
  for (const part of column.data)
    for (let row = 0; row < part.length; row++)
      numbers[at++] = part.getValid(row) ? Number(part.values[row]) * factor : NaN;
  return numbers;
}

function decimalText(cell: Uint32Array, scale: number): string {
  const whole = util.bigNumToString(util.BN.decimal(cell));
  const digits = whole.replace("-", "").padStart(scale + 1, "0");
  const sign = whole.startsWith("-") ? "-" : "";
  return scale ? `${sign}${digits.slice(0, -scale)}.${digits.slice(-scale)}` : whole;
}

function shortestFloat32(value: number): string {
  for (let digits = 1; digits < 9; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return String(short);
  }
  return String(Number(value.toPrecision(9)));
}

/** From the stored count, since a Date would drop all below a millisecond. */
function countedTimeText(column: Vector, row: number, unit: TimeUnit): string {
  const count = column.slice(row, row + 1).data.find((part) => part.length)!.values[0];
  const perSecond = 1000n ** BigInt(unit);
  const rest = ((BigInt(count) % perSecond) + perSecond) % perSecond;
  const whole = new Date(Number((BigInt(count) - rest) / perSecond) * 1000).toJSON();
  if (!whole) return count < 0 ? "-infinity" : "infinity";
  const fraction = rest ? `.${String(rest).padStart(3 * unit, "0")}`.replace(/(000)+$/, "") : "";
  return whole.slice(0, -5).replace("T", " ") + fraction;
}

export function cellText(column: Vector, row: number): string | null {
  const type: DataType = column.type;
  if (!column.isValid(row)) return null;
  if (DataType.isTimestamp(type)) return countedTimeText(column, row, type.unit);
  if (DataType.isTime(type)) return countedTimeText(column, row, type.unit).slice(11);
  const cell = column.get(row);
  if (cell === null) return null;
  if (DataType.isDate(type)) return new Date(cell).toJSON()?.split("T")[0] ?? "infinity";
  if (DataType.isFloat(type) && type.precision === Precision.SINGLE) return shortestFloat32(cell);
  if (DataType.isDecimal(type)) return decimalText(cell, type.scale);
  if (DataType.isInterval(type)) {
    const nanoseconds = new BigInt64Array(Int32Array.from(cell).buffer)[1];
    return `${cell[0]} months ${cell[1]} days ${Number(nanoseconds) / 1e9} s`;
  }
  if (DataType.isList(type) || DataType.isFixedSizeList(type))
    return `[${Array.from({ length: cell.length }, (_, i) => cellText(cell, i) ?? "NULL").join(", ")}]`;
  if (DataType.isStruct(type)) {
    const members = type.children.map(
      ({ name }, i) => `${name}: ${cellText(column.getChildAt(i)!, row) ?? "NULL"}`,
    );
    return `{${members.join(", ")}}`;
  }
  if (cell instanceof Uint8Array)
    return Array.from(cell, (byte) => byte.toString(16).padStart(2, "0")).join("");
  return String(cell);
}
