// What the given and the fetched files establish about each receipt, as plain data: keys of `poul receipt --json`,
// the `standing`, and the facts that it rests on. Null means "not checked". `unread` says why something was not used.
import { hex, sameBytes } from "../encoding/bytes.js";
import { Invalid, attempt } from "../encoding/faults.js";
import { openCertificate } from "../protocol/certificate.js";
import { openReceipt } from "../protocol/receipt.js";
import { readSchema } from "../rows/schema.js";
import { Absent, fetchBytes, folderAt, openSite } from "../sources/site.js";
import { auditOf, certifiedReturn } from "./audit.js";
import { coverageOf } from "./coverage.js";
import { authenticated, requestIn } from "./request.js";
import { standingOf } from "./standing.js";

const BAD_VERDICTS = ["reject", "inconclusive"];
const DOUBTED_HISTORIES = ["other-history", "unknown-accuser"];
const NO_AUDIT = { mismatch: null, verdict: null, audited: null, certificate: null, qualified: false };

const NOTHING_CHECKED = {
  ...Object.fromEntries(
    `genuine reason key entry received records owner named rows covers log request released returned witnessed
    verdict mismatch audited successor certificate file_matches timeliness`
      .split(/\s+/)
      .map((name) => [name, null]),
  ),
  key_pinned: false,
  moved: false,
  ids: [],
  names: [],
  uncovered: [],
};

/**
 * `given` has the `receipts`, `logs`, `certificates` and `tables` as files with a `load()`, the `keys` as hex digits,
 * and the person's `typed` table, `choices` and answer to `named`. The page adds its `auditorKey` and its address
 * as `home`. `announce(url)` is called before anything is fetched there.
 * Returns `{ facts, schema, used }` for each receipt. `used` are the files that counted.
 */
export async function establish(given) {
  const opened = await Promise.all(
    given.receipts.map((file) => attempt(async () => openReceipt(await file.load()))),
  );
  const genuine = opened.map(({ value }) => value).filter(Boolean);
  const judged = opened.map(async ({ value: receipt, fault }) => {
    const found = receipt ? await examine(receipt, genuine, given) : unopened(fault);
    const facts = { ...NOTHING_CHECKED, ...found.facts };
    return { ...found, facts: { ...facts, standing: standingOf(facts) } };
  });
  return Promise.all(judged);
}

function unopened(fault) {
  const genuine = fault instanceof Invalid ? false : null;
  return { facts: { genuine, reason: fault.message, unread: {} }, used: [] };
}

async function examine(receipt, all, given) {
  const [shown, own] = await Promise.all([logOf(receipt, given), certificateOf(receipt.head.origin, given)]);
  const { log } = shown;
  const logged = log ? await attempt(() => requestIn(receipt, log, shown.open)) : shown;
  const facts = { ...describe(receipt), named: given.named, unread: {}, ...logged.value };
  if (logged.fault)
    Object.assign(facts, { log: "unsettled", reason: whyUnsettled(logged.fault, shown.file) });
  const asked = { ...receipt, last: facts.last_entry ?? receipt.index, successors: facts.successors ?? [] };
  const worse = await badNewsOf(asked, facts.returned, given);
  const audited = worse ?? own;
  facts.fetched = [shown.host, audited.host].filter(Boolean);
  facts.site = shown.host ?? null;

  const roles = keyRoles(
    receipt,
    [...all, ...(shown.successors ?? [])],
    log,
    facts.later_keys ?? [],
    audited.said,
    given,
  );
  if (!roles.pinned && roles.strange.length) {
    return { facts: { genuine: false, other_key: true, unread: {} }, used: [shown.file] };
  }
  facts.key_pinned = roles.pinned;
  const holding = facts.log === "holds" && log;
  const { origin } = (worse?.said ?? receipt).head;
  if (audited.said) Object.assign(facts, await auditOf(audited.said, roles, asked, origin, holding));
  else if (audited.fault instanceof Invalid) facts.mismatch = "altered";
  else if (audited.fault) facts.unread.certificate = audited.fault.message;
  const newest = !worse && (await newestAuditOf(asked, facts, roles, holding, given));
  if (newest) Object.assign(facts, NO_AUDIT, { unread: {} }, newest.facts);

  const { value: schema, fault } = await attempt(() => readSchema(receipt.schema));
  const alike = all.filter(({ head }) => head.origin === receipt.head.origin);
  const rows = schema ? await coverageOf(alike, schema, given) : { used: [] };
  if (fault) facts.unread.schema = fault.message;
  if (rows.fault) facts.unread.rows = rows.fault.message;
  const used = [shown.file, (newest || audited).file, ...rows.used];
  return { facts: { ...facts, ...rows.facts }, schema, used };
}

/** That of the model which is released now, if it covers the receipt's log, and `known` has no bad news. */
async function newestAuditOf(receipt, known, roles, log, given) {
  const origin = receipt.successors.at(-1);
  const { word } = standingOf({ ...NOTHING_CHECKED, ...known }).answers.audit;
  if (!origin || word !== "not checked" || known.returned) return null;
  const { said, file } = await certificateOf(origin, given);
  const facts = said ? await auditOf(said, roles, receipt, origin, log) : {};
  return (DOUBTED_HISTORIES.includes(facts.mismatch) || facts.replaced === false) && { facts, file };
}

/**
 * The bad news of a later log's audit comes first. Of a log in between, whose model is erased,
 * only a return that the trusted auditor saw still matters.
 */
async function badNewsOf(receipt, isReturned, given) {
  for (const origin of [...receipt.successors].reverse()) {
    const audited = await certificateOf(origin, given);
    if (audited.said?.head.origin !== origin) continue;
    const { key, verdict } = audited.said;
    const isBack = !isReturned && certifiedReturn(audited.said, receipt);
    const isTrusted = given.auditorKey ? key === given.auditorKey : given.keys.includes(key);
    const isNewest = origin === receipt.successors.at(-1);
    if (isNewest ? isBack || BAD_VERDICTS.includes(verdict) : isBack && isTrusted) return audited;
  }
  return null;
}

/** Only names that the signature covers say whose receipt it is. Without an `asker`, anyone can edit `ids`. */
function describe({ index, request, salts, owner, asker, ids, keys }) {
  const names = [...new Set([...(asker?.names ?? []), ...(owner ? [owner.name] : [])])];
  const signed = { genuine: true, key: hex(keys.at(-1)), entry: index, received: request.received };
  return { ...signed, records: salts.length, owner: owner?.name ?? null, ids, names };
}

const whyUnsettled = (fault, file) =>
  fault instanceof Invalid ? `the ${file ? "log is" : "files are"} damaged: ${fault.message}` : fault.message;

/** The best of the given logs. Without any, the site that the receipt names, or else the auditor's copy of it. */
async function logOf(receipt, { logs, home, announce }) {
  const { origin } = receipt.head;
  if (logs.length) {
    const read = await Promise.all(logs.map((file) => attempt(async () => authenticated(await file.load()))));
    const rank = ({ log }) =>
      log?.seal.supersedes?.origin === origin ? 0 : log?.head.origin === origin ? log.head.size : -1;
    const found = read.map(({ value, fault }, i) => ({ log: value, fault, file: logs[i] }));
    const open = (later, key) => {
      const size = ({ log }) =>
        log?.head.origin === later && sameBytes(log.seal.key, key) ? log.head.size : 0;
      return size(best(found, size)) ? best(found, size).log : null;
    };
    const successors = found.filter(({ log }) => log?.seal.supersedes).map(({ log }) => log);
    return { ...best(found, rank), open, successors };
  }
  const visit = async (address) => {
    let host;
    const read = async (wanted, seal) => {
      const folder = folderAt(address, wanted);
      announce((host = folder.host));
      const site = await openSite(folder, seal);
      if (site.head.origin !== wanted) throw new Invalid("they belong to another model");
      return authenticated(site);
    };
    const { value: log, fault } = await attempt(() => read(origin, receipt.seal));
    return { log, fault, host, open: (later, key) => read(later, { key }) };
  };
  const named = receipt.site ? await visit(receipt.site) : {};
  const copy = !named.log && home ? await visit(home) : {};
  return copy.log ? copy : named;
}

/** The auditor's own address comes first, since whoever hands a certificate over can hold a later one back. */
async function certificateOf(origin, { certificates, auditorKey, home, announce }) {
  const open = (load) => attempt(async () => openCertificate(await load()));
  let fetched = {};
  if (auditorKey && home) {
    const url = new URL("certificate.json", folderAt(home, origin));
    announce(url.host);
    const { value: said, fault } = await open(() => fetchBytes(url));
    fetched = { said, fault: fault instanceof Absent ? null : fault, host: url.host };
  }
  if (fetched.said || !certificates.length) return fetched;
  const read = await Promise.all(certificates.map((file) => open(file.load)));
  const rank = ({ said }) =>
    said ? (said.head.origin === origin ? Date.parse(said.date) + said.head.size : 0) : Infinity;
  return best(
    read.map(({ value, fault }, i) => ({ said: value, fault, file: certificates[i] })),
    rank,
  );
}

const best = (candidates, rank) => candidates.reduce((one, other) => (rank(other) > rank(one) ? other : one));

/** A key's file does not say whose it is, so each is known by what it signed. The others are `strange`. */
function keyRoles(receipt, all, log, laterKeys, said, { keys, auditorKey }) {
  // A later key counts if the receipt's own log hands over to it, or if its new log names that one.
  const related = log && [log.head.origin, log.seal.supersedes?.origin].includes(receipt.head.origin);
  const company = [...receipt.keys, ...(related ? log.keys : [])].map(hex).concat(laterKeys);
  const signers = all.flatMap((one) => one.keys).map(hex);
  const strange = keys.filter((key) => ![...company, ...signers, said?.key, auditorKey].includes(key));
  // A page that has a key of its own takes no other auditor's.
  const auditor = auditorKey || (keys.includes(said?.key) ? said.key : said && strange.pop());
  return { company, auditor, strange, pinned: keys.some((key) => company.includes(key)) };
}
