// Does a certificate confirm this request? receipts.md defines the answers.
import { hex, sameBytes } from "../encoding/bytes.js";
import { continues } from "../protocol/log.js";
import { listedIn } from "./standing.js";

/** `log` is the examined log, if one was given, and `status` what it says of the receipt. */
export async function auditOf(said, auditorKey, receipt, log, status) {
  if (auditorKey && !sameBytes(auditorKey, said.key)) return { audit: "other-signer" };
  const audit = await bearing(said, receipt, log, status);
  const certificate = {
    key: hex(said.key),
    pinned: Boolean(auditorKey),
    auditor: said.names.auditor ?? null,
    date: said.date,
    verdict: said.verdict,
    qualifiers: said.qualifiers,
    notes: said.notes,
  };
  if (!["confirmed", "qualified"].includes(audit)) return { audit, certificate };
  const since = {
    replaced: log.history.releases.at(-1).model !== said.model,
    added_records: listedIn(log.entries.slice(said.head.size)),
  };
  return { audit, certificate: { ...certificate, ...since } };
}

async function bearing(said, receipt, log, status) {
  const ownLog = log?.outline.origin === receipt.head.origin;
  if ([...receipt.keys, ...(ownLog ? log.outline.keys : [])].some((key) => sameBytes(key, said.key)))
    return "own";
  if (said.head.origin !== receipt.head.origin) return "other-log";
  if (ownLog && said.head.size <= log.outline.size && !(await continues(log.outline, said.head)))
    return "other-history";
  if (said.verdict !== "accept") return said.verdict === "reject" ? "rejected" : "unsettled";
  if ((said.last_honoured ?? -1) < receipt.index) return "earlier";
  // The company could have shown the auditor another history, in which this entry is someone else's.
  if (status !== "honoured" || said.head.size > log.outline.size) return "unlinked";
  const release = log.history.releases.findLast(({ index }) => index < said.head.size);
  if (release?.model !== said.model || release.serves <= receipt.index) return "other-history";
  return said.qualifiers.length ? "qualified" : "confirmed";
}
