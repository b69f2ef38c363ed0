// Arms: which of a simulation's arms is ahead, while it runs and afterwards?

import { h } from "../dom.js";
import { DASH, count, rewardScale } from "../format.js";
import { card, define, empty, figure, heading, key, peerName, table } from "../parts.js";
import { linkTo } from "../state.js";
import { smooth } from "./learning.js";

const COLOURS = ["local", "heldout", "peer", "pink", "claimed", "olive", "problem", "base"];

export function armsView(_summary, { title, baseline, shared_round, arms }) {
  if (!arms.length) {
    return h("section.card.span-12", {}, empty("No arms", "`swarmnode simulate` plays and compares them."));
  }
  const styled = arms.map((arm, n) => ({
    ...arm,
    colour: COLOURS[n % COLOURS.length],
    dashed: n >= COLOURS.length,
  }));
  const rewards = arms.flatMap(({ curves }) => [...curves.local, ...curves.heldout]);
  const scale = rewardScale(rewards.filter(([, reward]) => reward < 0 || reward > 1));
  const headings = [
    heading("arms", "Arm", { number: false }),
    heading("arm_reward", shared_round ? `Reward up to round ${count(shared_round)}` : "Reward"),
    heading("arm_heldout", "Held out"),
    heading("cumulative_reward", "Cumulative reward"),
    heading("gain", "Gain"),
    heading("cpu_seconds", "CPU s"),
    heading("arm_round", "Round"),
    heading("arm_runs", "Runs finished"),
  ];
  const base = styled.find(({ arm }) => arm === baseline);
  const rows = styled.map((arm) => row(arm, base, scale));
  return [
    card({ title: title || "Arms", about: "arms", width: 12 }, table("Arms", headings, rows, "arms")),
    chartCard("Local reward", "arm_curve", styled, scale, ({ local }) => ({ points: smooth(local) })),
    chartCard("Held-out reward", "arm_checks", styled, scale, ({ heldout }) => ({ points: heldout, dots: true })),
  ];
}

function row(arm, baseline, { show }) {
  const { gain, gain_rounds, finished, runs } = arm;
  const link = h("a", { href: linkTo({ view: "swarm", run: runs[0], node: null }) }, peerName(arm.arm));
  const gained = gain == null ? DASH : `${gain < 0 ? "−" : "+"}${Math.abs(100 * gain).toFixed(0)}%`;
  const isPartial = gain != null && gain_rounds !== Math.max(arm.round, baseline.round);
  const compared = isPartial ? ` to round ${count(gain_rounds)}` : "";
  return h(
    "tr",
    { "data-key": arm.arm },
    h("th", { scope: "row" }, h("span.who", define("arms"), key(arm.colour, null, arm.dashed), link)),
    figure("arm_reward", show(arm.reward)),
    figure("arm_heldout", show(arm.heldout)),
    figure("cumulative_reward", arm.cumulative_reward?.toFixed(2) ?? DASH),
    figure("gain", arm === baseline ? "baseline" : gained + compared),
    figure("cpu_seconds", arm.cpu_seconds?.toFixed(1) ?? DASH),
    figure("arm_round", count(arm.round)),
    figure("arm_runs", `${count(finished)} of ${count(runs.length)}`),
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
