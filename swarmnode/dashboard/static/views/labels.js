// Learning a file: the loss on its answers, and the last held-out check by label, with its mistakes.

import { h } from "../dom.js";
import { count, plural } from "../format.js";
import { card, define, figure, heading, meter, table } from "../parts.js";
import { smooth } from "./learning.js";

export function lossCard(curve, width) {
  const series = [
    { colour: "peer", faint: true, points: curve },
    { label: "Loss", colour: "peer", points: smooth(curve) },
  ];
  const spec = { series, x: { label: "Round", show: count }, y: { show: (loss) => loss.toFixed(3), free: true } };
  return card(
    { title: "Training loss by round", about: "loss", width },
    h("div.chart", {}, h("line-chart", { spec, role: "img", "aria-label": "Training loss by round" })),
  );
}

export function labelsCard({ heldout_round, heldout_questions }, labels) {
  if (!labels.length) return false;
  const hasTasks = new Set(labels.map(({ task }) => task)).size > 1;
  const mistake = ({ question, given }) =>
    h("li", {}, h("bdi", {}, question), h("span.given", {}, " It said: ", h("bdi", {}, given || "nothing")));
  const row = ({ task, label, questions, right, mistakes }) =>
    h(
      "tr",
      { "data-key": `${task} ${label}` },
      h("th.wraps", { scope: "row", ...define("label") }, h("bdi", {}, label), hasTasks && h("small", {}, ` ${task}`)),
      figure("label_right", `${count(right)} of ${count(questions)}`),
      h("td.roomy.bar", define("label_right"), meter(right / questions, "heldout")),
      h("td.wraps.wide", define("mistakes"), mistakes.length ? h("ul.mistakes", {}, mistakes.map(mistake)) : h("small", {}, "none")),
    );
  const headings = [
    heading("label", "True label", { number: false }),
    heading("label_right", "Right"),
    h("th.roomy", { scope: "col" }),
    heading("mistakes", "Rows that it got wrong", { number: false }),
  ];
  const rows = labels.reduce((sum, one) => sum + one.questions, 0);
  const part = rows < heldout_questions ? `; the ${plural(labels.length, "label")} with the most mistakes` : "";
  const aside = h("span.aside", define("labels"), `At round ${count(heldout_round)}${part}`);
  const about = { title: "Held-out rows by label", about: "labels", width: 12, aside };
  return card(about, table("Labels", headings, labels.map(row), "medium labels"));
}
