// Rollouts: what the models were asked and what they answered.

import { explainVerdict } from "../definitions.js";
import { h } from "../dom.js";
import { ago, plural, words } from "../format.js";
import { card, claimedMark, define, empty, peerId, peerName, search, select } from "../parts.js";
import { choices, choose } from "../state.js";

const UNFILTERED = { verdict: "", task: "", name: "", text: "", open: null, held: null };
const MAX_PIPS = 16;
const SPEAKERS = {
  assistant: ["Model", "One turn of the model's."],
  call: ["Tool call", "A turn in which the model calls a tool."],
  tool: ["Result", "What the tool returned when this node called it."],
  user: ["Task", "The environment's reply, or the results of the tests, as this node played the episode."],
};
const isRefused = ({ verdict }) => !["own", "own_flat", "accepted"].includes(verdict);
const textsOf = ({ question, task, name, origin, completions }) =>
  [question, task, name, origin, completions.map((one) => [one.text, one.messages.map(({ content }) => content)])]
    .flat(Infinity)
    .filter(Boolean);

/** A simulated node makes several groups in one instant, so those are numbered, oldest first. */
function withKeys(groups) {
  const seen = new Map();
  const keyed = groups.toReversed().map((group) => {
    const instant = `${group.time} ${group.origin}`;
    seen.set(instant, (seen.get(instant) ?? 0) + 1);
    return { ...group, key: `${instant} ${seen.get(instant)}` };
  });
  return keyed.reverse();
}

export function rolloutsView(_summary, detail) {
  const chosen = choices.rollouts ?? UNFILTERED;
  const change = (changes) => choose({ rollouts: { ...chosen, ...changes } });
  // A list that moved under the reader would be of no use, so opening a group or tabbing to one holds it.
  const groups = chosen.held ?? withKeys(detail.groups);
  const about = { title: "Recent groups", about: "rollouts", width: 12 };
  if (!groups.length) {
    return card(
      about,
      empty("No groups yet", "Questions and answers appear here as they are made or arrive."),
    );
  }
  const filter = (field, label, all, show = (text) => text) => {
    const values = [...new Set([...groups.map((group) => group[field]), chosen[field]])]
      .filter(Boolean)
      .sort();
    const options = [["", all], ...values.map((value) => [value, show(value)])];
    return select(label, chosen[field], options, (value) => change({ [field]: value }));
  };
  const wanted = chosen.text.trim().toLowerCase();
  const found = groups.filter(
    (group) =>
      ["verdict", "task", "name"].every((field) => !chosen[field] || group[field] === chosen[field]) &&
      (!wanted || textsOf(group).some((text) => text.toLowerCase().includes(wanted))),
  );
  const hold = () => change(chosen.held ? { held: null, open: null } : { held: groups });
  const aside = h(
    "div.filters",
    define("rollouts"),
    search("Search questions, answers and origins", "Search", chosen.text, (text) => change({ text })),
    filter("verdict", "Verdict", "All verdicts", words),
    filter("task", "Task", "All tasks"),
    filter("name", "Origin", "All origins"),
    h(
      "button",
      { class: chosen.held && "primary", onclick: hold },
      chosen.held ? "Follow live" : "Hold the list",
    ),
  );
  const item = (group) => {
    const open = group.key === chosen.open;
    const handlers = {
      onclick: () => change({ open: open ? null : group.key, held: groups }),
      onfocus: () => chosen.held || change({ held: groups }),
    };
    return h(
      "li",
      { class: open && "open", "data-key": group.key },
      brief(group, detail.time, open, handlers),
      open && whole(group),
    );
  };
  return card(
    { ...about, aside },
    found.length
      ? h("ul.groups", {}, found.map(item))
      : empty("No group matches", "Loosen a filter, or wait for more."),
  );
}

function brief(group, now, open, handlers) {
  const { verdict, task, level, question, completions, name, time } = group;
  const refused = isRefused(group);
  const reward = group.mean_reward ?? completions.reduce((sum, one) => sum + one.reward, 0) / completions.length;
  const rewards = completions.map((one) => one.reward);
  const [low, high] = [Math.min(0, ...rewards), Math.max(1, ...rewards)];
  const pip = (one) => h("span", { style: `--heat: ${Math.round((100 * (one.reward - low)) / (high - low))}%` });
  return h(
    "button.brief",
    { "aria-expanded": String(open), ...handlers },
    h(
      "span.pill",
      {
        class: refused ? "problem" : verdict === "accepted" && "good",
        "data-define": explainVerdict(verdict),
      },
      words(verdict),
    ),
    h("span.task", define("level"), task, h("small", {}, ` level ${level}`)),
    h("span.question", define("question"), question ?? "The question could not be rebuilt here."),
    h(
      "span.rewards",
      { ...define(refused ? "claimed_score" : "score"), class: refused && "claimed" },
      h("span.pips", {}, completions.slice(0, MAX_PIPS).map(pip)),
      high - low > 1 ? reward.toFixed(2) : `${Math.round(100 * reward)}%`,
    ),
    h("span.origin", define("origin"), peerName(name)),
    h("span.when", define("made"), ago(now - time)),
  );
}

const written = (text) => h("pre", define("completion"), text.trim() ? text : h("em", {}, "(empty)"));

function turn({ role, content }) {
  const isCall = role === "assistant" && content.includes("<tool_call>");
  const [speaker, about] = SPEAKERS[isCall ? "call" : role] ?? SPEAKERS.user;
  return h(
    "div.turn",
    { class: role !== "assistant" && "observed" },
    h("small", { "data-define": about }, speaker),
    role === "assistant" ? written(content) : h("pre", { "data-define": about }, content),
  );
}

function whole(group) {
  const refused = isRefused(group);
  const answer = ({ text, finished, reward, messages }) =>
    h(
      "li",
      { class: reward > 0 && !refused && "right" },
      h(
        "span.score",
        { ...define(refused ? "claimed_score" : "score"), class: refused && "claimed" },
        reward.toFixed(2),
        refused && claimedMark(),
      ),
      messages.length ? h("div.turns", {}, messages.map(turn)) : written(text),
      !finished &&
        h(
          "span.pill",
          { "data-define": "It reached the length limit before the model ended it." },
          "cut off",
        ),
    );
  return h(
    "div.whole",
    {},
    h(
      "div",
      {},
      h("h3", {}, "Question"),
      h("pre.asked", define("question"), group.question ?? "It could not be rebuilt here."),
      h("h3", {}, "Verdict"),
      h("p", {}, explainVerdict(group.verdict), refused && " The rewards are the sender's claim."),
      h("h3", {}, "Origin"),
      h(
        "p",
        define("origin"),
        peerName(group.name),
        group.origin !== group.name && peerId(group.origin, true),
      ),
    ),
    h(
      "div",
      {},
      h("h3", define("groups"), group.size > group.completions.length
        ? `The first ${group.completions.length} of ${group.size} completions`
        : plural(group.completions.length, "completion")),
      h("ol", {}, group.completions.map(answer)),
    ),
  );
}
