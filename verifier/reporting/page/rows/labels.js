// records.md, "A label": classes, tags, and columns of yes and no.
import { eightBytes } from "../encoding/bytes.js";
import { Unreadable, quoted } from "../encoding/faults.js";
import { casefold, keyword } from "./words.js";

const TRUTHS = [
  ["0", "false", "no", "n", "f"],
  ["1", "true", "yes", "y", "t"],
];

/** The bytes of `y` for one row's labels. Regression targets are numbers, and are not read here. */
export function labelBytes(schema, cells, isMissing) {
  if (cells.length > 1) return Uint8Array.from(cells, truthOf);
  if (schema.layout.task === "classification")
    return eightBytes(classIndex(schema.classes, keyword(cells[0])));
  const marks = new Uint8Array(schema.classes.length);
  const tags = isMissing(cells[0]) ? [] : cells[0].split(/[;,|]/).map(keyword).filter(Boolean);
  for (const tag of tags) marks[classIndex(schema.classes, tag)] = 1;
  return marks;
}

function truthOf(cell) {
  const truth = TRUTHS.findIndex((words) => words.includes(casefold(keyword(cell))));
  if (truth < 0) throw new Unreadable(`${quoted(cell)} stands where the model needs a yes or a no`);
  return truth;
}

/** Letter case matters only between two classes that differ in nothing else. */
function classIndex(classes, name) {
  if (classes.includes(name)) return classes.indexOf(name);
  const alike = classes.filter((known) => casefold(known) === casefold(name));
  if (alike.length === 1) return classes.indexOf(alike[0]);
  const some = classes
    .slice(0, 8)
    .map((known) => quoted(known))
    .join(", ");
  throw new Unreadable(
    `${quoted(name)} is not one of the model's answers, which are ${some}${classes[8] ? " and more" : ""}`,
  );
}
