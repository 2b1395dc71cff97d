// The one sentence that answers, and what to do next. Both go by the reason of the standing's headline.
import { quoted } from "../encoding/faults.js";
import { counted, longDate, sentences } from "./wording.js";

const LONGEST_NAME = 50;
const KEEP = "Keep your receipt, and show it to the auditor or to your data protection authority.";

export const subjectOf = ({ names }) =>
  names.length ? quoted(names[0], LONGEST_NAME) : "the receipt's person";

// Each takes the facts and whose receipt it is.
const BAD_NEWS = {
  unreadable: ({ reason }) => [
    `Cannot tell: this receipt is unreadable, since ${reason}.`,
    "That does not mean that it is false. Try the file as the company sent it.",
  ],
  forged: ({ reason }) => [
    `No: this receipt proves nothing, since ${reason}.`,
    "Try the file as the company sent it. If that does not help, ask the company.",
  ],
  "other-key": () => [
    "No: this receipt is not signed with the key that you gave.",
    "If that is the auditor's key, add their certificate. If the company has changed its key, add its newest log.",
  ],
  "other-person": (_, who) => [
    `No: this receipt is about ${who}, and says nothing about you.`,
    "Ask the company for a receipt in your own name.",
  ],
  uncovered: () => [
    "No: this receipt does not cover all the data that you gave.",
    "First check your values, with the hints below. If they are right, ask the company for a receipt that covers them.",
  ],
  contradicted: (_, who) => [`No: the company's log no longer holds what it signed for ${who}.`, KEEP],
  returned: ({ returned }, who) => [
    `Taken back: ${who} was let into this model again on ${longDate(returned)}.`,
    "If you did not agree to that, ask the company to remove you again, and tell the auditor.",
  ],
  "maybe-returned": ({ returned }, who) => [
    `Cannot tell: someone was taken back on ${longDate(returned)}, and it may be ${who}.`,
    "A receipt as old as this one cannot show who it was. Ask the company, or give the receipt to the auditor.",
  ],
  pending: (_, who) => [
    `Not yet: the request for ${who} is logged, but no new model has followed.`,
    "Check again later. If the company's deadline has passed, ask it why.",
  ],
  moved: () => [
    "Cannot tell: the company has moved to a new log.",
    "Add every log from yours to the newest, or give your receipt to the auditor.",
  ],
  undecided: ({ site, reason }) => [
    `Cannot tell yet: ${site ? "the company's site" : "the log"} does not settle it.`,
    `The cause: ${reason}. Try again later, or add the company's newest log.bin.`,
  ],
  rejected: ({ audited, certificate }) => [
    `No: the audit of ${longDate(audited)} rejected the company's proof.`,
    certificate.reason ? `The certificate says: ${quoted(certificate.reason, 200)}` : KEEP,
  ],
  inconclusive: ({ audited }) => [
    `Cannot tell: the audit of ${longDate(audited)} did not reach a verdict.`,
    "Check again after the next audit, or ask the auditor.",
  ],
  "other-history": () => ["No: the auditor was shown another history of this model than you were.", KEEP],
  altered: () => [
    "Cannot tell: the certificate is not as it was signed, so it proves nothing.",
    "Get it again from the auditor, and not from the company.",
  ],
  "other-signer": () => [
    "Cannot tell: the certificate is not signed with the auditor's key.",
    "Get both the certificate and the key again from the auditor.",
  ],
  own: () => [
    "Cannot tell: the company has signed its own certificate.",
    "Ask for that of an independent auditor.",
  ],
  "unknown-accuser": () => [
    "Cannot tell: the certificate has bad news, but nothing shows who signed it.",
    "Add the auditor's key, or use the auditor's own page.",
  ],
};

// Why it is only the company's word, by the reason of the answer on the audit.
const UNCONFIRMED = {
  "no-audit": "No auditor's certificate was found. Check again after the next audit.",
  earlier: "The last audit came before that. Check again after the next one.",
  replaced: "The audit was of a model that a new one has replaced. Check again after the next audit.",
  "other-log": "The certificate is about another model.",
  unlinked: "The company has not shown its log as far as the auditor saw it. Try again later.",
  consistent: "The auditor checked the log, and did not rebuild the model.",
  "unknown-auditor": "A certificate agrees, but nothing shows who signed it. Add the auditor's key.",
};

export function summaryOf(facts) {
  const { headline, answers } = facts.standing;
  const who = subjectOf(facts);
  const [sentence, next] = (BAD_NEWS[headline.reason] ?? (facts.log ? outcome : unchecked))(facts, who);
  const bad = headline.reason in BAD_NEWS;
  const detail = sentences(
    !bad &&
      answers.signer.reason === "unpinned" &&
      "Signer not checked: nothing shows that the key is the company's.",
    !bad && facts.unread.rows && "Your data could not be compared; see below.",
    next,
  );
  return { headline: sentence[0].toUpperCase() + sentence.slice(1), detail: detail.join(" ") };
}

const unchecked = (_, who) => [
  `Not checked: nothing shows yet that the request for ${who} was honoured.`,
  "This receipt names no site. Ask the company for its newest log.bin, and add it here.",
];

/** A short proof never shows that nothing followed, so an auditor's word always carries its date. */
function outcome({ standing: { answers }, records, released, audited, qualified, unread }, who) {
  const { reason } = answers.audit;
  const signer = answers.signer.word === "yes" ? "the company" : "the signer";
  if (!records)
    return [
      `${signer} says that it found no record of ${who}.`,
      "No audit can show that it looked well. If it may know you by another name, such as an e-mail address " +
        "or a customer number, ask again under that.",
    ];
  if (!["confirmed", "qualified", "unsearched"].includes(reason)) {
    const why = unread.certificate ? `The certificate was not used: ${unread.certificate}.` : UNCONFIRMED[reason];
    return [`${who} left this model on ${longDate(released)}, by ${signer}'s word only.`, why];
  }
  const day = longDate(audited);
  const limits = qualified ? ", with limits" : "";
  if (reason === "unsearched")
    return [
      `${who} is out by the company's logs, which the auditor read on ${day}.`,
      `The auditor accepted the new model${limits}. It was not searched for your records: for that, give the ` +
        "auditor this receipt and your data.",
    ];
  const next = limits
    ? "The list of what was checked names them."
    : `That covers the receipt's ${counted(records, "record")}, and not a copy under another name or a later change.`;
  return [`${who} was out of this model on ${day}, as the auditor confirmed${limits}.`, next];
}
