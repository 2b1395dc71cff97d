// The standing: six answers, and the headline that follows from them. The views only word it.
// These are the rules of verifier/standing.py for a receipt, on facts of the same names.

export const WEAKEST_FIRST = ["no", "not yet", "not checked", "yes"];
// Any other question leads only with bad news. Of two equally weak answers, the first leads.
const ASKED = ["signer", "removal", "audit"];

const answer = (word, reason) => ({ word, reason });

/** The headline is the weakest answer among the questions that are asked, and all bad news. */
export function standingOf(facts) {
  const answers = {
    signer: signerAnswer(facts),
    person: personAnswer(facts),
    removal: removalAnswer(facts),
    audit: auditAnswer(facts),
    file: fileAnswer(facts),
    timely: timelyAnswer(facts),
  };
  const asked = ASKED.map((question) => answers[question]);
  const counted = [
    ...asked,
    ...Object.values(answers).filter(({ word }) => ["no", "not yet"].includes(word)),
  ];
  const [headline] = counted.sort((a, b) => WEAKEST_FIRST.indexOf(a.word) - WEAKEST_FIRST.indexOf(b.word));
  return { answers, headline };
}

function signerAnswer({ other_key, genuine, key_pinned }) {
  if (other_key) return answer("no", "other-key");
  if (genuine === null) return answer("not yet", "unreadable");
  if (!genuine) return answer("no", "forged");
  return key_pinned ? answer("yes", "pinned") : answer("not checked", "unpinned");
}

function personAnswer({ named, covers }) {
  if (named === false) return answer("no", "other-person");
  if (covers === null) return named ? answer("yes", "named") : answer("not checked", "no-rows");
  return covers ? answer("yes", "covered") : answer("no", "uncovered");
}

function removalAnswer({ log, moved, request, witnessed, waiting }) {
  if (log === "contradicts") return answer("no", "contradicted");
  if (request === "returned") return answer("no", "returned");
  if (log === null)
    return witnessed === false ? answer("not yet", "unseen") : answer("not checked", "no-log");
  if (moved) return answer("not yet", "moved");
  if (log === "unsettled") return answer("not yet", "undecided");
  if (["pending", "maybe-returned"].includes(request)) return answer("not yet", request);
  if (witnessed === false) return answer("not yet", "unwitnessed");
  if (waiting) return answer("not checked", "waiting");
  return request ? answer("yes", "honoured") : answer("not checked", "no-request");
}

function auditAnswer({ mismatch, verdict, unknown_auditor, qualified, replaced }) {
  if (mismatch === "other-history") return answer("no", mismatch);
  if (["altered", "other-signer", "own", "unknown-accuser"].includes(mismatch))
    return answer("not yet", mismatch);
  if (mismatch) return answer("not checked", mismatch);
  if (verdict === null) return answer("not checked", "no-audit");
  if (verdict === "reject") return answer("no", "rejected");
  if (verdict === "inconclusive") return answer("not yet", "inconclusive");
  if (verdict === "consistent") return answer("not checked", "consistent");
  if (unknown_auditor) return answer("not checked", "unknown-auditor");
  if (qualified) return answer("not checked", "qualified");
  return replaced ? answer("not checked", "replaced") : answer("yes", "confirmed");
}

function fileAnswer({ file_matches, file_doubt }) {
  if (file_matches === false) return answer("no", "other-file");
  if (file_doubt) return answer("not yet", file_doubt);
  return file_matches ? answer("yes", "same-file") : answer("not checked", "no-file");
}

function timelyAnswer({ timeliness, deadline_gap }) {
  if (timeliness === null) return answer("not checked", "no-deadline");
  const late = ["overdue", "missed", "unmet"].find((kind) => timeliness.includes(kind));
  if (late) return answer("no", late);
  if (timeliness.includes("disputed")) return answer("not yet", "disputed");
  if (deadline_gap) return answer("not checked", "earlier-logs");
  return timeliness.includes("unconfirmed") ? answer("not checked", "unconfirmed") : answer("yes", "in-time");
}
