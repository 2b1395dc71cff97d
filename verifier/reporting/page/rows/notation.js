// records.md, "What a file leaves open": each column's decimal mark, and its order of day and month.
// A column is `{ name, cells }`, with null for a missing cell. A missing value is NaN.
import { Unreadable, quoted } from "../encoding/faults.js";
import { parseDate } from "./dates.js";
import { parseAmount, parseInfinity, parseNumber } from "./numbers.js";

/** A cell has two readings. The person settles it with that `choice`, "decimal" or "order". */
export class Ambiguous extends Unreadable {
  constructor(choice, { name, doubtful }) {
    super(`${quoted(doubtful)} in the column ${quoted(name)} can be read in two ways`);
    this.choice = choice;
  }
}

/** The ways in which every cell can be read, and the first cell on which two of them differ. */
function readings({ name, cells }, ways, parse, kind) {
  const tried = ways.map((way) => [way, cells.map((cell) => (cell === null ? NaN : parse(cell, way)))]);
  const values = new Map(tried.filter(([, read]) => !read.includes(null)));
  if (!values.size) {
    const furthest = cells[Math.max(...tried.map(([, read]) => read.indexOf(null)))];
    throw new Unreadable(
      `${quoted(furthest)} in the column ${quoted(name)} is not ${kind} that this page can read`,
    );
  }
  const [first, ...others] = values.values();
  const doubtful = cells.find((_, row) =>
    others.some((read) => read[row] !== first[row] && !isNaN(read[row] + first[row])),
  );
  return { name, cells, values, first, doubtful };
}

/** The way of all those columns that allow just one. Null if there are none, and false if they disagree. */
function settledWay(columns) {
  const ways = new Set(
    columns.filter(({ values }) => values.size === 1).flatMap(({ values }) => [...values.keys()]),
  );
  return ways.size > 1 ? false : ([...ways][0] ?? null);
}

export function dateValues(columns, order) {
  const orders = order ? [order] : ["dmy", "mdy", "ymd"];
  const read = columns.map((column) =>
    readings(column, orders, (cell, way) => parseDate(cell, way, column.lastYear), "a date"),
  );
  const settled = settledWay(read);
  return read.map((column) => {
    if (column.doubtful && !column.values.has(settled)) throw new Ambiguous("order", column);
    return column.doubtful ? column.values.get(settled) : column.first;
  });
}

/** The schema's `na` are further markers of a missing cell: -999 also covers -999.0. */
export function numberValues(columns, decimal, separator, schema) {
  const missing = Object.fromEntries(
    [".", ","].map((mark) => [mark, schema.na.map((text) => parseNumber(text, mark))]),
  );
  const parser = (column) => (cell, given) => {
    const mark = column.inSeconds ? "." : given;
    const value = parseAmount(cell, mark)?.value ?? (column.infinite ? parseInfinity(cell) : null);
    return value !== null && missing[mark].includes(value) ? NaN : value;
  };
  const read = columns.map((column) =>
    readings(column, decimal ? [decimal] : [".", ","], parser(column), "a number"),
  );
  const settled = settledWay(read);
  return read.map((column) => {
    const unit = unitOf(column);
    if (!column.doubtful) return column.first;
    return column.values.get(decimalMark(column, unit, settled, separator, !schema.decimal_commas));
  });
}

function unitOf({ name, cells, values }) {
  const [mark] = values.keys();
  const amounts = cells
    .map((cell, row) => (isNaN(values.get(mark)[row]) ? null : parseAmount(cell, mark)))
    .filter(Boolean);
  const [unit = "", other] = new Set(amounts.map((amount) => amount.unit).filter(Boolean));
  if (other || (unit === "%" && amounts.some((amount) => amount.value && !amount.unit))) {
    throw new Unreadable(`the column ${quoted(name)} mixes units`);
  }
  return unit;
}

function decimalMark(column, unit, settled, separator, mayGuess) {
  const comma = column.doubtful.includes(",");
  const bare = !comma && ["", "%"].includes(unit);
  const mayBeTyped = bare && !separator;
  if (settled && !mayBeTyped) return settled;
  if (!mayGuess) throw new Ambiguous("decimal", column);
  if (mayBeTyped) return ".";
  if (/^[-+(]*[$£¥₹]/.test(column.doubtful) && (comma || separator !== ";")) return ".";
  if (bare && separator !== ";" && settled === null) return ".";
  throw new Ambiguous("decimal", column);
}
