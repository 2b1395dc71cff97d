// What a certificate says of a receipt's request. receipts.md, "Confirmed", has the rules.
import { hex } from "../encoding/bytes.js";
import { attempt } from "../encoding/faults.js";
import { continues, returnOf } from "./request.js";

/** In the receipt's own log or one of its `successors`, every entry of which is later than the request. */
export const certifiedReturn = (said, { head, index, request, successors }) =>
  [head.origin, ...successors]
    .map((origin, i) => returnOf({ index: i ? 0 : index, request }, said.returnsByOrigin.get(origin) ?? []))
    .find(Boolean);

/**
 * `company` are the company's keys and `auditor` is the trusted one, if any. `log` is there if it holds the request.
 * `receipt.last` is the last entry with the receipt's `asker`.
 */
export async function auditOf(said, { company, auditor }, receipt, origin, log) {
  if (auditor && auditor !== said.key) return { mismatch: "other-signer" };
  if (company.includes(said.key)) return { mismatch: "own" };
  if (said.head.origin !== origin) return { mismatch: "other-log" };
  const earlier = origin === receipt.successors.at(-1) && said.earlier.get(receipt.head.origin);
  const { head } = earlier || said;
  // The company could have shown the auditor another history, in which this entry is someone else's.
  const { value: linked } =
    log && head.origin === receipt.head.origin ? await attempt(() => continues(log, head)) : {};
  const back = certifiedReturn(said, receipt);
  if (!auditor && (linked === false || back || said.verdict === "reject"))
    return { mismatch: "unknown-accuser" };
  if (linked === false) return { mismatch: "other-history" };

  const { date, verdict, qualifiers, notes, reason } = said;
  const facts = {
    verdict,
    audited: date,
    unknown_auditor: !auditor,
    certificate: { auditor: said.names.auditor ?? null, qualifiers, notes, reason },
    ...(auditor && said.key_pinned && { key_pinned: true, vouched: true }),
  };
  if (back || verdict !== "accept") return { ...facts, ...back?.facts };
  const unfinished = receipt.request.asker && said.unfinished.includes(hex(receipt.request.asker));
  const isHonoured = earlier
    ? receipt.last < head.size && !earlier.pending.includes(receipt.index)
    : receipt.last <= (said.last_honoured ?? 0) && !unfinished;
  if (earlier) facts.replaced = false;
  if (!isHonoured) return { ...facts, mismatch: "earlier" };
  if (!linked) return { ...facts, mismatch: "unlinked" };
  // A successor commits to its records afresh, so its log cannot show that these are not among them.
  if (auditor && earlier && !earlier.searched.includes(receipt.index)) facts.mismatch = "unsearched";
  return { ...facts, qualified: qualifiers.length > 0 };
}
