// records.md: the rows of a table as the bytes of records.
import { bytesOf, eightBytes, joined } from "../encoding/bytes.js";
import { Unreadable, quoted, withinLimit } from "../encoding/faults.js";
import { eachOf, tagged } from "../protocol/hashing.js";
import { labelBytes } from "./labels.js";
import { dateValues, numberValues } from "./notation.js";
import { parseAmount, withoutUnit } from "./numbers.js";
import { TEXT_BUCKETS, columnsOf, isDouble, lossColumns } from "./schema.js";
import { casefold, clean, fold, keyword, ngrams } from "./words.js";

const MARKERS = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "?", "NaN", "nan", "NaT", "NULL", "null", "\\N"];
const TOTAL = new RegExp(
  "^(grand |sub-?)?(totals?|total[et]|totaal|totaux|sum|summe|suma|somme|gesamt\\p{L}*|average|mean" +
    "|итого|всего|合計|合计|总计|합계)( ?[:(].*)?$",
  "iu",
);
const STORED_NAN = 0x7fc00000;
const STORED_DOUBLE_NAN = 0x7ff8000000000000n;
const CATEGORY_BUCKETS = 127n; // in format 1
const MOST_CELLS = 500_000;

/** `choices` may hold a `decimal` mark and an `order` of dates, where the person has settled them. */
export async function encodeRows(table, schema, choices) {
  withinLimit(
    table.rows.length * (schema.columns.length + 20 * columnsOf(schema, "text").length),
    MOST_CELLS,
    "it",
  );
  const markers = new Set([...MARKERS, ...schema.na.map(clean)]);
  const isMissing = (cell) => markers.has(clean(cell));
  const rows = endsInTotals(table, schema) ? table.rows.slice(0, -1) : table.rows;
  if (!rows.length) throw new Unreadable("it holds no rows");
  const cellsOf = columnFinder(table.names, rows);
  const declared = new Set(["", "nan", "<NA>", "NaT", ...schema.na.map(clean)]);
  const column = ({ name, exact, infinite, unit, last_year }) => {
    const texts = cellsOf(name).map((cell) => (unit ? withoutUnit(cell, unit) : clean(cell)));
    const cells = texts.map((text) => ((exact ? declared : markers).has(text) ? null : text));
    return { name, cells, exact, infinite, lastYear: last_year, inSeconds: unit === "h:m:s" };
  };

  const targets = schema.layout.task === "regression" ? schema.labels.map((name) => ({ name })) : [];
  const inLoss = lossColumns(schema);
  const numbers = [...columnsOf(schema, "number"), ...targets, ...inLoss];
  const dates = columnsOf(schema, "date");
  const read = [
    ...numberValues(numbers.map(column), choices.decimal, table.separator, schema),
    ...dateValues(dates.map(column), choices.order),
  ];
  const values = new Map([...numbers, ...dates].map((described, i) => [described, read[i]]));
  const unlabelled = [...targets, ...inLoss].find((target) => values.get(target).includes(NaN));
  if (unlabelled) throw new Unreadable(`a value in the column ${quoted(unlabelled.name)} is missing`);

  const numeric = columnsOf(schema, "number", "date");
  const [categories, texts] = ["category", "text"].map((kind) => columnsOf(schema, kind).map(column));
  const labels = targets.length ? [] : schema.labels.map(cellsOf);
  return eachOf(rows.length, async (row) =>
    joined([
      floatBytes(
        numeric.map((own) => (own.precise ? Number : Math.fround)(values.get(own)[row])),
        isDouble(schema, "numbers"),
      ),
      ...(await Promise.all(
        categories.map((own) => categoryBytes(own, own.cells[row], schema.format)),
      )),
      ...(await Promise.all(texts.map(({ cells }) => ngramCounts(cells[row] ?? "")))),
      floatBytes(
        targets.map((target) => values.get(target)[row]),
        isDouble(schema, "y"),
      ),
      labels.length
        ? labelBytes(
            schema,
            labels.map((cells) => cells[row]),
            isMissing,
          )
        : [],
      floatBytes(inLoss.map((own) => values.get(own)[row])),
    ]),
  );
}

/** The columns from which a spreadsheet may have dropped leading `zeros`, or a time's `seconds`. */
export function spoiltColumns({ names, rows }, schema) {
  const cellsOf = columnFinder(names, rows);
  const having = (kind, pattern, lost) =>
    columnsOf(schema, kind)
      .filter(({ name }) => cellsOf(name).some((cell) => pattern.test(clean(cell))))
      .map(({ name }) => ({ name, lost }));
  return [
    ...having("category", /^[1-9]\d*$/, "zeros"),
    ...having("date", /[ T]\d\d?:\d\d(:00)?(?![:\d])/, "seconds"),
  ];
}

/** Letter case matters only between two columns that differ in nothing else. */
function columnFinder(names, rows) {
  const places = new Map(names.map((name) => [fold(name), []]));
  names.forEach((name, place) => places.get(fold(name)).push(place));
  return (name) => {
    const alike = places.get(fold(name)) ?? [];
    const found = alike.length > 1 ? alike.filter((place) => names[place] === clean(name)) : alike;
    if (found.length !== 1) {
      throw new Unreadable(`it has ${alike.length ? "more than one" : "no"} column ${quoted(name)}`);
    }
    const cells = rows.map((cells) => cells[found[0]]);
    if (cells.includes(null)) throw new Unreadable(`the column ${quoted(name)} holds more than plain values`);
    return cells;
  };
}

/** A last row that is named like a total, and that holds a sum or lacks a label, is no record. */
function endsInTotals({ names, rows, separator }, schema) {
  if (!separator || rows.length < 2) return false;
  const last = rows.at(-1).map(clean);
  const above = (place) => rows.slice(0, -1).map((cells) => clean(cells[place] ?? ""));
  const isSum = (cell, place, mark) => {
    const parts = above(place)
      .map((part) => parseAmount(part, mark)?.value)
      .filter(Boolean);
    const sum = parts.reduce((total, part) => total + part, 0);
    return parts.length > 1 && Math.abs(parseAmount(cell, mark)?.value - sum) <= 1e-9 * Math.abs(sum);
  };
  const needed = [...schema.labels, schema.id ?? ""].map(fold).filter(Boolean);
  return (
    last.some((cell, place) => TOTAL.test(cell) && !above(place).includes(cell)) &&
    last.some((cell, place) =>
      cell ? isSum(cell, place, ".") || isSum(cell, place, ",") : needed.includes(fold(names[place] ?? "")),
    )
  );
}

function floatBytes(values, double = false) {
  if (double) {
    const words = new BigUint64Array(Float64Array.from(values, (value) => value + 0).buffer);
    return bytesOf(words.map((word, i) => (Number.isNaN(values[i]) ? STORED_DOUBLE_NAN : word)));
  }
  const floats = Float32Array.from(values, (value) => Math.fround(value) + 0); // zero has no sign
  const words = new Uint32Array(floats.buffer);
  return bytesOf(words.map((word, i) => (Number.isNaN(values[i]) ? STORED_NAN : word)));
}

const shortHash = async (...parts) => new BigUint64Array((await tagged(...parts)).buffer)[0];

async function categoryBytes({ name, exact }, cell, format) {
  if (cell === null) return new Uint8Array(format > 1 ? 8 : 1);
  const hash = await shortHash("category", fold(name), exact ? keyword(cell) : casefold(keyword(cell)));
  return format > 1 ? eightBytes(hash || 1) : [1 + Number(hash % CATEGORY_BUCKETS)];
}

async function ngramCounts(cell) {
  const [grams, counts] = [ngrams(cell), new Uint8ClampedArray(TEXT_BUCKETS)];
  await eachOf(
    grams.length,
    async (i) => counts[(await shortHash("ngram", grams[i])) % BigInt(TEXT_BUCKETS)]++,
  );
  return counts;
}
