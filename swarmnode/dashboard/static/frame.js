// What surrounds every view: the tabs, the data's age, the node's health, and the choice of run.

import { h } from "./dom.js";
import { span } from "./format.js";
import { claimedMark, command, define, peerName, select, withCode } from "./parts.js";
import { choose, goTo, linkTo, place } from "./state.js";
import { isDark, toggleTheme } from "./theme.js";

export const LOST = "The dashboard's server does not answer. This page keeps trying.";
const STALE_SECONDS = 30;
const UNKNOWN = {
  level: "warning",
  sentence: "This node's state is not known. It may have stopped.",
  fix: "The figures below are the last that came.",
};
const ENDED = {
  level: "idle",
  sentence: "This simulation is no longer served.",
  fix: "The figures below are the last that came.",
};
const ROLES = { seed: "seed", observe: "observer", contribute: "contributor", learn: "learner" };
const CAUSES = {
  cut_off: "cut off at the token limit",
  no_answer: "no answer found in it",
  wrong_format: "right answer, wrong format",
  wrong_answer: "wrong answer",
  same_reward: "scored like every other reply",
};
const SIGNS = { good: "✓", idle: "i", warning: "!", problem: "✕" };

export function frame({ view, summary, detail, received, error }, content) {
  const simulated = summary?.kind === "simulation";
  document.title = [summary?.name, "swarmnode"].filter(Boolean).join(" · ");
  const tabs = simulated
    ? { arms: "Arms", node: "Node", swarm: "Swarm", rollouts: "Rollouts" }
    : { node: "My node", swarm: "Swarm", rollouts: "Rollouts", leaderboard: "Leaderboard" };
  // The arms are of every run, so no single one speaks for them.
  const about = view === "arms" && simulated ? { ...summary, run: null, name: null, health: detail.health } : summary;
  const steps = summary && [
    !simulated && { purpose: "See its state", command: summary.commands.status },
    error === LOST && { purpose: "Serve this page again", command: summary.commands.dashboard },
  ];
  const lost = { ...(simulated && error === LOST ? ENDED : UNKNOWN), steps: steps?.filter(Boolean) };
  const tab = ([name, label]) =>
    h("a", { href: linkTo({ view: name }), "aria-current": name === view && "page" }, label);
  return [
    h(
      "header.top",
      {},
      h("span.brand", {}, "swarmnode"),
      h("nav", { "aria-label": "Views" }, Object.entries(tabs).map(tab)),
      summary && freshness(summary, (performance.now() - received) / 1000, error, view === "arms" && detail.running),
      themeButton(),
    ),
    h(
      "main",
      {},
      error && failure(error),
      summary && health(error ? { ...about, health: lost } : about, view === "node" ? detail.choices : []),
      content,
      !summary && !error && h("p.empty", {}, "Loading…"),
    ),
    h(
      "footer",
      {},
      !simulated &&
        h(
          "span",
          {},
          claimedMark(),
          h("span.claimed", {}, "Self-reported"),
          " by a peer. All else is measured here.",
        ),
      h("span", {}, "Point at, tap or tab to a figure for its definition."),
      h("span.links", {}, h("a", { href: "api/summary" }, "JSON"), h("a", { href: "metrics" }, "Prometheus")),
    ),
  ];
}

function freshness({ now, updated, state, progress, kind }, waited, error, running) {
  const pill = (level, text, about = "age") =>
    h(`span.fresh.${level}`, { ...define(about), tabindex: 0 }, text);
  if (progress < 1 && !error)
    return pill("idle", `Reading history, ${Math.floor(100 * progress)}%`, "progress");
  if (running && !error) return pill("good", "Live");
  if (updated == null) return pill("idle", "No data yet");
  const age = now - updated + waited;
  if (["stopped", "failed", "finished"].includes(state)) return pill("idle", `Data is ${span(age)} old`);
  // A simulation writes only when a round ends, which can take long.
  const stale = error || age > STALE_SECONDS;
  return stale
    ? pill(kind === "node" || error ? "warning" : "idle", `Data is ${span(age)} old`)
    : pill("good", "Live");
}

function themeButton() {
  const label = `Switch to the ${isDark() ? "light" : "dark"} theme`;
  return h("button.theme", { "aria-label": label, title: label, onclick: () => (toggleTheme(), choose({})) });
}

function failure(message) {
  const { run, node } = place();
  const way = (run || node) && h("a", { href: "./" }, "Start over");
  return h("div.failure", { role: "alert", "data-key": "failure" }, h("span", {}, message), way);
}

const picker = (label, ...rest) => h("label", define("choice"), label, select(label, ...rest));

function health(summary, nodes) {
  const { level, sentence, fix, steps = [], reply } = summary.health;
  const { name, role, model, swarm, run, runs, is_teacher } = summary;
  const what = is_teacher ? ["scripted teacher"] : [ROLES[role], model];
  const facts = [...what, swarm && `swarm ${swarm}`].filter(Boolean);
  const runOptions = runs.map((one) => [one, one.replace("/seed-", ", seed ")]);
  return h(
    `section.health.${level}`,
    { "data-key": "health" },
    h("span.sign", { ...define("health"), role: "img", "aria-label": level }, SIGNS[level]),
    h("div.verdict", define("health"), h("h1", {}, sentence), fix && h("p", {}, withCode(fix))),
    run
      ? [
          picker("Run", run, runOptions, (one) => goTo({ run: one, node: null })),
          nodes.length > 0 &&
            picker(
              "Node",
              name,
              nodes.map((one) => [one, one]),
              (node) => goTo({ node }),
            ),
        ]
      : name && h("div.identity", define("identity"), peerName(name), h("span", {}, facts.join(" · "))),
    reply && exampleReply(reply),
    steps.length > 0 && h("div.steps", {}, steps.map((step) => command(step.purpose, step.command))),
  );
}

function exampleReply({ cause, question, text, expected }) {
  const row = (name, label, ...content) => [h("dt", {}, label), h("dd", { "data-figure": name }, content)];
  return h(
    "dl.reply",
    define("reply"),
    row("question", "Question", h("pre", {}, question)),
    row("reply", "Its reply", text.trim() ? h("pre", {}, text) : h("em", {}, "empty")),
    expected != null && row("expected", "True answer", h("pre", {}, expected)),
    row("cause", "Likely cause", h("span.pill.warning", {}, CAUSES[cause])),
  );
}
