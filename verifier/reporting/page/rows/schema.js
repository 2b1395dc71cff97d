// records.md, "The schema". The page reads only what turns a table's row into a record's bytes.
import { Undecidable, need } from "../encoding/faults.js";
import { unpack } from "../encoding/msgpack.js";
import { is } from "../encoding/shapes.js";
import { uncovered } from "../protocol/classes.js";

export const TEXT_BUCKETS = 2048;

const NAMES = is.optional(is.list(is.name, 20_000), []);
const FIELD = is.some({ name: is.name, dtype: is.name, shape: is.optional(is.list(is.integer(1), 6), []) });
const SCHEMA = is.message({
  format: is.oneOf(1, 2, 4),
  source: is.oneOf("table"),
  layout: is.some({
    fields: is.list(FIELD, 256),
    task: is.oneOf("classification", "multilabel", "regression", "custom"),
  }),
  classes: NAMES,
  columns: is.list(
    is.message({
      name: is.name,
      kind: is.oneOf("number", "date", "category", "text"),
      precise: is.optional(is.flag, false),
      exact: is.optional(is.flag, false),
      infinite: is.optional(is.flag, false),
      unit: is.optional(is.name, ""),
      last_year: is.optional(is.integer(0), 0),
    }),
    20_000,
  ),
  labels: NAMES,
  id: is.optional(is.name),
  owner: is.optional(is.name),
  further_owners: NAMES,
  aliases: NAMES,
  weight: is.optional(is.name),
  offset: is.optional(is.name),
  decimal_commas: is.optional(is.flag, false),
  na: NAMES,
  resize: is.optional(is.flag, false),
});

export function readSchema(stored) {
  const what = "the receipt's description of the data";
  const { sealed, names } = uncovered(stored);
  const fields = is.map(unpack(sealed, what), what);
  if (fields.has("tokens")) {
    throw new Undecidable("this model stores texts as tokens, which takes the model's own tokenizer");
  }
  if (fields.get("format") > 4) throw new Undecidable(`${what} is newer than this page`);
  if (fields.get("source") !== "table") {
    throw new Undecidable(
      "this model learnt from images or arrays of numbers, and the page reads only tables",
    );
  }
  const schema = SCHEMA(fields, what);
  if (names) schema.classes = names.map((own, place) => own?.name ?? `(withdrawn ${place})`);
  const { task, fields: declared } = schema.layout;
  const labels = { classification: [1], multilabel: [1, schema.classes.length], custom: [0] }[task];
  const storage = (list) => JSON.stringify(list.map(({ name, dtype, shape }) => [name, dtype, shape]));
  const fits = (labels ?? [schema.classes.length]).includes(schema.labels.length) && schema.columns.length;
  need(fits && storage(declared) === storage(recordFields(schema)), `${what} contradicts itself`);
  return schema;
}

export const columnsOf = (schema, ...kinds) => schema.columns.filter(({ kind }) => kinds.includes(kind));

/** The columns of the weight and the offset, if there are any. */
export const lossColumns = (schema) => [schema.weight, schema.offset].filter(Boolean).map((name) => ({ name }));

export const isDouble = (schema, field) =>
  schema.layout.fields.some(({ name, dtype }) => name === field && dtype === "float64");

/** The fields that these columns call for, in the order of a record's bytes. */
function recordFields(schema) {
  const [numbers, categories] = [
    columnsOf(schema, "number", "date").length,
    columnsOf(schema, "category").length,
  ];
  const precise = schema.columns.some((column) => column.precise);
  const outputs = [schema.classes.length];
  const target = {
    classification: ["int64", []],
    multilabel: ["uint8", outputs],
    regression: [isDouble(schema, "y") ? "float64" : "float32", outputs],
  };
  return [
    numbers && ["numbers", precise ? "float64" : "float32", [numbers]],
    categories && ["categories", schema.format > 1 ? "int64" : "uint8", [categories]],
    ...columnsOf(schema, "text").map((_, index) => [`text${index}`, "uint8", [TEXT_BUCKETS]]),
    target[schema.layout.task] && ["y", ...target[schema.layout.task]],
    schema.weight && ["weight", "float32", []],
    schema.offset && ["offset", "float32", [1]],
  ]
    .filter(Boolean)
    .map(([name, dtype, shape]) => ({ name, dtype, shape }));
}
