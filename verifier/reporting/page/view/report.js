// Puts the facts on the page.
import { quoted } from "../encoding/faults.js";
import { nextSteps, notShown, summaryOf } from "./advice.js";
import { auditAnswer, coversAnswer, genuineAnswer, honouredAnswer } from "./answers.js";
import { byId, element, sentence } from "./elements.js";

const QUESTIONS = {
  genuine: genuineAnswer,
  covers: coversAnswer,
  honoured: honouredAnswer,
  audit: auditAnswer,
};
const MOST_NOTES = 50;

export function showSummary({ tone, headline, detail }) {
  byId("summary").dataset.tone = tone;
  byId("headline").textContent = headline;
  byId("detail").textContent = detail;
}

export function showFacts(facts) {
  showSummary(summaryOf(facts));
  for (const [id, answerOf] of Object.entries(QUESTIONS)) {
    const section = byId(id);
    section.hidden = id !== "genuine" && !facts.genuine;
    if (section.hidden) continue;
    const { tone, word, lines } = answerOf(facts);
    section.dataset.tone = tone;
    section.querySelector(".word").textContent = word;
    section.querySelector(".lines").replaceChildren(...lines.map((line) => sentence("p", line)));
  }
  const notes = (facts.certificate?.notes ?? []).map((note) => quoted(note, 1000));
  showList(
    "notes",
    notes.length > MOST_NOTES ? [...notes.slice(0, MOST_NOTES), "The certificate has more."] : notes,
  );
  showList("not-shown", facts.genuine ? notShown(facts) : []);
  showList("next", nextSteps(facts));
  byId("facts").replaceChildren(
    ...JSON.stringify(facts, null, 1)
      .split("\n")
      .map((line) => element("div", {}, line)),
  );
  byId("results").dataset.facts = JSON.stringify(facts);
}

function showList(id, items) {
  byId(id).hidden = !items.length;
  byId(id)
    .querySelector("ul, ol")
    .replaceChildren(...items.map((item) => sentence("li", item)));
}
