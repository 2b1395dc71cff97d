// format.md, "Certificates".
import { fromHex } from "../encoding/bytes.js";
import { Undecidable, need } from "../encoding/faults.js";
import { canonicalJson, parseDocument } from "../encoding/json.js";
import { is } from "../encoding/shapes.js";
import { isSigned, tagged } from "./hashing.js";
import { parseHead } from "./heads.js";

const HEX_DIGEST = is.matching(/^[0-9a-f]{64}$/);
const DIGESTS = is.optional(is.list(HEX_DIGEST), []);
const RETURNS = is.list(is.some({ index: is.integer(), date: is.date, askers: DIGESTS }));
const INDICES = is.optional(is.list(is.integer()), []);
const EARLIER_LOG = is.some({ head: is.text, pending: INDICES, searched: INDICES });
const CERTIFICATE = is.message({
  format: is.text,
  statement: is.map,
  key: HEX_DIGEST,
  signature: is.base64(64),
});

export const STATEMENT_FIELDS = {
  version: is.optional(is.oneOf(1, 2, 3), 1),
  verdict: is.oneOf("accept", "consistent", "reject", "inconclusive"),
  assurance: is.optional(is.oneOf("exact", "tolerance")),
  date: is.date,
  head: is.text,
  model: is.optional(HEX_DIGEST),
  replayed_steps: is.integer(),
  live_steps: is.integer(),
  last_honoured: is.optional(is.integer()),
  notes: is.optional(is.list(is.text), []),
  qualifiers: is.optional(is.list(is.text), []),
  names: is.optional(is.some({ auditor: is.optional(is.text) }), {}),
  key_pinned: is.optional(is.flag, false),
  returns: is.optional(RETURNS, []),
  earlier_returns: is.optional(is.map, new Map()),
  earlier: is.optional(is.map, new Map()),
  unfinished: DIGESTS,
  reason: is.optional(is.text),
  // The page reads none of these. What they mean for the verdict stands in the qualifiers and the notes.
  ...Object.fromEntries(
    `verifier checks anchored tolerance sample honoured_requests pending_requests trainer_key released
    records complete inherited_steps path base accepted anchor deadline deadlines confirmations caveats report
    released_by files findings lacked waiting_since absent_rows earlier_requests deadline_gap`
      .split(/\s+/)
      .map((name) => [name, is.anything]),
  ),
};

/** What a genuine certificate says, with the `key` that signed it. */
export async function openCertificate(bytes) {
  const stored = CERTIFICATE(parseDocument(bytes, "certificate", [1, 2, 3]), "the certificate");
  const key = fromHex(stored.key);
  const signed = await tagged("certificate", key, canonicalJson(stored.statement));
  need(await isSigned(key, signed, stored.signature), "it was changed after it was signed");
  if ([...stored.statement.keys()].some((name) => !Object.hasOwn(STATEMENT_FIELDS, name))) {
    throw new Undecidable("it is newer than this page");
  }
  const said = is.some(STATEMENT_FIELDS)(stored.statement, "the certificate");
  need(stored.format === `poul-certificate/${said.version}`, "it was changed after it was signed");
  const head = parseHead(said.head);
  const earlier = [...said.earlier_returns].map(([origin, own]) => [origin, RETURNS(own, "the certificate")]);
  const logs = [...said.earlier].map(([origin, log]) => [origin, EARLIER_LOG(log, "the certificate")]);
  return {
    ...said,
    earlier: new Map(logs.map(([origin, log]) => [origin, { ...log, head: parseHead(log.head) }])),
    key: stored.key,
    head,
    returnsByOrigin: new Map([...earlier, [head.origin, said.returns]]),
    qualifiers: said.version > 1 ? said.qualifiers : inferred(said),
  };
}

/** Version 1 has no qualifiers, but its figures show some. */
function inferred(said) {
  return [
    said.replayed_steps < said.live_steps && "on a partial check",
    said.assurance === "tolerance" && "within a tolerance",
    said.notes.some((note) => note.includes("pretrained tensor")) && "on a pretrained base",
    "by an early poul, which did not look for copies of a record",
  ].filter(Boolean);
}
