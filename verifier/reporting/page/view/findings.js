// Beneath the answer: what was checked, and how the person's rows compare.
import { quoted } from "../encoding/faults.js";
import { counted, listed, longDate, sentences } from "./wording.js";

const LOST = {
  zeros: "A spreadsheet drops leading zeros, so that 02134 becomes 2134. Look at the column",
  seconds: "A spreadsheet drops the seconds of a time. Look at the column",
};

export function checkedLines(facts) {
  const { records, received, entry, key, names, ids, request, released, fetched } = facts;
  const unsigned = ids.filter((id) => !names.includes(id)).map((id) => quoted(id));
  return sentences(
    `The receipt is a signed promise to remove ${counted(records, "record")}. It dates the request ` +
      `${longDate(received)}, and it is entry ${entry} of the log.`,
    unsigned.length > 0 &&
      `It is labelled ${listed(unsigned)}, but that is not signed: anyone could have changed it.`,
    facts.key_pinned
      ? `Its key is the company's, ${facts.vouched ? "as the auditor vouches" : "which you gave"}.`
      : `Anyone can make a key. Add the company's public key to check this one: ${key}.`,
    facts.log === "holds" && "The company's signed log still holds the request.",
    request === "released" && `The company says that its model of ${longDate(released)} honours the request.`,
    facts.successor &&
      facts.standing.answers.audit.word !== "yes" &&
      "A new model has taken over since. Only an auditor with this receipt can search its records.",
    certificateLines(facts),
    fetched.length > 0 &&
      `The page fetched files from ${listed([...new Set(fetched)])}, and sent neither the receipt nor a name.`,
  );
}

function certificateLines({ certificate, audited, verdict }) {
  if (!certificate) return [];
  const { auditor, qualifiers, notes } = certificate;
  return sentences(
    `A certificate of ${longDate(audited)}${auditor ? `, in the name of ${quoted(auditor)},` : ""} has the verdict ${verdict}.`,
    qualifiers.length > 0 &&
      `Its limits: ${listed(
        qualifiers.map((text) => quoted(text, 300)),
        20,
      )}.`,
    notes.slice(0, 50).map((note) => `It notes: ${quoted(note, 1000)}`),
  );
}

export function rowsLines({ rows, records, covers, uncovered, spoilt, choice, unread }) {
  if (unread.schema) {
    return [`The page cannot compare your data: ${unread.schema}. An auditor can, with poul receipt --data.`];
  }
  if (unread.rows) {
    const remedy = choice
      ? "Say below how it is written."
      : "Correct it, save it as CSV, or type the values in.";
    return [`Cannot tell: the page could not use your data, since ${unread.rows}. ${remedy}`];
  }
  if (covers === null) {
    return [
      "A receipt in your name could hold someone else's records. A copy of your data shows whether it does.",
    ];
  }
  if (covers) {
    const extra =
      records > rows && `It also covers ${counted(records - rows, "record")} that you did not give.`;
    return sentences(`Yes: the receipt covers the ${counted(rows, "row")} that you gave.`, extra);
  }
  return sentences(
    uncovered.length === rows
      ? "No: the receipt covers none of the rows that you gave."
      : `Only in part: it does not cover ${uncovered.length > 1 ? "rows" : "row"} ${listed(uncovered.map(String), 10)}. ` +
          "If you have another receipt, add it.",
    spoilt.slice(0, 10).map(({ name, lost }) => `${LOST[lost]} ${quoted(name)}.`),
    "Each value must be just as the company held it. If your age was 37 then, a row with 38 does not match.",
  );
}
