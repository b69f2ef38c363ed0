// Local and held-out reward against the base model: a curve, and a row for each task.

import { h, svg } from "../dom.js";
import { count } from "../format.js";
import { card, define, empty, figure, heading, key, select, table, term } from "../parts.js";
import { choices, choose } from "../state.js";

const NOISE = 0.005;

export const partCards = (parts, scale) => parts.map((part) => partCard(part, parts.length, scale));

/** Each has a chart of its own, since their scales may differ widely. */
function partCard({ part, curve }, total, scale) {
  const series = [
    { colour: "local", faint: true, points: curve },
    { label: part, colour: "local", points: smooth(curve) },
  ];
  const spec = { series, x: { label: "Round", show: count }, y: scale };
  const latest = h("span", { ...define("part"), "data-figure": "part" }, scale.show(smooth(curve).at(-1)[1]));
  return card(
    { title: part, about: "part", id: `part ${part}`, width: total % 3 ? 6 : 4, aside: latest },
    h("div.chart.low", {}, h("line-chart", { spec, role: "img", "aria-label": `${part} by round` })),
  );
}

export function curveCard(summary, { curves, tasks }, scale) {
  const chosen = tasks.find(({ task }) => task === choices.task) ?? { task: "", curves, base: summary.base };
  const { task, curves: { local, heldout }, base } = chosen;
  const options = [["", "All tasks"], ...tasks.map((one) => [one.task, one.task])];
  const aside =
    tasks.length > 1 &&
    h(
      "span",
      define("task"),
      select("Task", task, options, (one) => choose({ task: one })),
    );
  const about = { title: "Reward by round", about: "curve", width: 7, aside };
  if (!local.length && !heldout.length) {
    const why = summary.heldout_note ? `This node samples no replies of its own now, and ${summary.heldout_note}.` : "";
    const [title, hint] = summary.round ? ["No reward measured yet", why] : ["No round yet", "The curve starts when the first round ends."];
    return card(about, h("div.fills", define("curve"), empty(title, hint)));
  }
  const end = Math.max(local.at(-1)?.[0] ?? 0, heldout.at(-1)?.[0] ?? 0);
  const start = base == null ? [] : [[0, base]];
  const series = [
    { colour: "local", faint: true, points: local },
    { label: "Local", about: "reward", colour: "local", points: smooth(local) },
    {
      label: "Held out",
      about: "heldout",
      colour: "heldout",
      dots: true,
      points: heldout.length ? [...start, ...heldout] : [],
    },
    {
      label: "Base model",
      about: "base",
      colour: "base",
      dashed: true,
      points: start.length ? [...start, [end, base]] : [],
    },
  ].filter((one) => one.points.length);
  const keys = series.map(
    ({ label, about, colour, dashed }) => label && key(colour, term(about, label), dashed),
  );
  const spec = { series, x: { label: "Round", show: count }, y: scale };
  return card(
    about,
    h("div.chart", {}, h("line-chart", { spec, role: "img", "aria-label": "Reward by round" })),
    h("div.legend", {}, keys),
  );
}

/** A centred mean, so that the line does not lag behind what it smooths. */
export function smooth(curve) {
  const reach = Math.round(curve.length / 24);
  return curve.map(([round], place) => {
    const near = curve.slice(Math.max(0, place - reach), place + reach + 1);
    return [round, near.reduce((sum, [, reward]) => sum + reward, 0) / near.length];
  });
}

export function tasksCard({ tasks }, scale, width) {
  const about = { title: "Tasks", about: "task", width };
  if (!tasks.length) return card(about, empty("No task yet", "Each gets a row once it has been drawn."));
  const row = ({ task, reward, heldout, base, curves }) => {
    const change = heldout == null || base == null ? null : heldout - base;
    const pressed = task === choices.task;
    const pick = { "aria-pressed": String(pressed), onclick: () => choose({ task: pressed ? "" : task }) };
    return h(
      "tr",
      { class: pressed && "chosen" },
      h("th", { scope: "row", ...define("task") }, h("button.plain", pick, task)),
      h("td.roomy", define("trend"), sparkline(smooth(curves.local))),
      figure("task_reward", scale.show(reward)),
      figure("base", scale.show(base)),
      figure("heldout", scale.show(heldout)),
      figure(
        "change",
        h("span", { class: (change > NOISE && "up") || (change < -NOISE && "down") }, scale.change(change)),
      ),
    );
  };
  const headings = [
    heading("task", "Task", { number: false }),
    h("th.roomy", { scope: "col" }, term("trend", "Trend")),
    heading("task_reward", "Local"),
    heading("base", "Base"),
    heading("heldout", "Held out"),
    heading("change", "Gain"),
  ];
  return card(about, table("Tasks", headings, tasks.map(row), tasks.length > 3 || width === 12 ? "medium" : "few"));
}

function sparkline(curve) {
  const rewards = curve.map(([, reward]) => reward);
  const [low, high] = [Math.min(0, ...rewards), Math.max(1, ...rewards)];
  const height = (reward) => 19 - (18 * (reward - low)) / (high - low);
  const at = ([, reward], place) =>
    `${((60 * place) / Math.max(1, curve.length - 1)).toFixed(1)},${height(reward).toFixed(1)}`;
  const line = curve.map(at).join(" ");
  return svg(
    "svg.spark",
    { viewBox: "0 0 60 20", "aria-hidden": "true" },
    curve.length > 1 && [svg("polygon", { points: `0,20 ${line} 60,20` }), svg("polyline", { points: line })],
  );
}
