// Arms: which of a simulation's arms is ahead, while it runs and afterwards?

import { h } from "../dom.js";
import { DASH, count, rewardScale } from "../format.js";
import { card, define, empty, figure, heading, key, peerName, table } from "../parts.js";
import { linkTo } from "../state.js";
import { smooth } from "./learning.js";

export function armsView(_summary, { title, baseline, verdict, table: ranking, arms }) {
  if (!arms.length) {
    return h("section.card.span-12", {}, empty("No arms", "`swarmnode simulate` plays and compares them."));
  }
  const rewards = arms.flatMap(({ curves }) => [...curves.local, ...curves.heldout]);
  const scale = rewardScale(rewards.filter(([, reward]) => reward < 0 || reward > 1));
  const byName = new Map(arms.map((arm) => [arm.arm, arm]));
  // An arm that is left out of the ranking comes last.
  const inOrder = [...new Set([...ranking.rows.map(({ arm }) => byName.get(arm)), ...arms])];
  return [
    rankingCard(title, verdict, ranking, byName),
    latestCard(inOrder, byName.get(baseline), scale),
    chartCard("Local reward", "arm_curve", arms, scale, ({ local }) => ({ points: smooth(local) })),
    chartCard("Held-out reward", "arm_checks", arms, scale, ({ heldout }) => ({ points: heldout, dots: true })),
  ];
}

/** The server words the ranking, so that it reads exactly as in the terminal and in report.html. */
function rankingCard(title, verdict, { columns, rows }, byName) {
  const meaning = (place) => ({ "data-define": columns[place].meaning });
  const headings = columns.map(({ heading }, place) =>
    h("th", { scope: "col", class: place > 0 && "number" }, h("span.term", { ...meaning(place), tabindex: 0 }, heading)),
  );
  const row = ({ arm, cells: [label, ...figures] }) =>
    h(
      "tr",
      { "data-key": arm },
      armCell(byName.get(arm), label),
      figures.map((text, place) => h("td.number", meaning(place + 1), text || DASH)),
    );
  return card(
    { title: title || "Ranking", about: "arms", width: 12 },
    verdict.length > 0 && h("p.lead", define("arms"), verdict.join(" ")),
    table("Ranking", headings, rows.map(row), "arms ranking"),
  );
}

function latestCard(arms, baseline, scale) {
  const headings = [
    heading("arms", "Arm", { number: false }),
    heading("arm_round", "Round"),
    heading("arm_heldout", "Held out"),
    heading("gain", "Gain"),
    heading("cumulative_reward", "Cumulative reward"),
    heading("cpu_seconds", "CPU s"),
    heading("arm_runs", "Runs finished"),
    heading("arm_seeds", "Seeds"),
  ];
  const rows = arms.map((arm) => latestRow(arm, baseline, scale));
  const title = "Each arm at its own last round";
  return card({ title, about: "arm_round", width: 12 }, table(title, headings, rows, "arms latest"));
}

function armCell({ colour, dashed, runs }, label) {
  const link = h("a", { href: linkTo({ view: "swarm", run: runs[0], node: null }) }, peerName(label));
  return h("th", { scope: "row" }, h("span.who", define("arms"), key(colour, null, dashed), link));
}

function latestRow(arm, baseline, { show }) {
  const { gain, gain_rounds, heldout_round, round, finished, runs } = arm;
  const gained = gain == null ? DASH : `${gain < 0 ? "−" : "+"}${Math.abs(100 * gain).toFixed(0)}%`;
  const isPartial = gain != null && gain_rounds !== Math.max(round, baseline.round);
  const compared = isPartial ? ` to round ${count(gain_rounds)}` : "";
  const checked = heldout_round && heldout_round !== round ? ` at round ${count(heldout_round)}` : "";
  return h(
    "tr",
    { "data-key": arm.arm },
    armCell(arm, arm.arm),
    figure("arm_round", finished < runs.length ? `${count(round)} of ${count(arm.rounds)}` : count(round)),
    figure("arm_heldout", show(arm.heldout) + checked),
    figure("gain", arm === baseline ? "baseline" : gained + compared),
    figure("cumulative_reward", arm.cumulative_reward?.toFixed(2) ?? DASH),
    figure("cpu_seconds", arm.cpu_seconds?.toFixed(1) ?? DASH),
    figure("arm_runs", `${count(finished)} of ${count(runs.length)}`),
    figure("arm_seeds", arm.seeds.join(", ") || DASH),
  );
}

function chartCard(title, about, arms, scale, lineOf) {
  const series = arms
    .map(({ arm, colour, dashed, curves }) => ({ label: arm, colour, dashed, ...lineOf(curves) }))
    .filter(({ points }) => points.length);
  if (!series.length) return card({ title, about }, empty("Nothing yet", "Each arm gets a line here."));
  const spec = { series, x: { label: "Round", show: count }, y: scale };
  return card(
    { title, about },
    h("div.chart", {}, h("line-chart", { spec, role: "img", "aria-label": `${title} of each arm by round` })),
    h(
      "div.legend",
      define(about),
      series.map(({ colour, label, dashed }) => key(colour, label, dashed)),
    ),
  );
}
