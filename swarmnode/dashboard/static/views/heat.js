// Who is good at what: the table's nodes against the swarm's tasks.

import { h } from "../dom.js";
import { percent } from "../format.js";
import { badge, card, define, empty, peerName, table } from "../parts.js";

export function heatCard({ tasks, claimed }, { rows, last }) {
  const about = { title: "Reward by task", about: "heat", width: 6, aside: claimed && badge() };
  const reporting = rows.filter((node) => Object.keys(node.tasks).length);
  if (!reporting.length)
    return card(
      about,
      empty("No rewards yet", "The table's nodes appear here once they have played a round."),
    );
  const cell = (node, task) => {
    if (!Object.hasOwn(node.tasks, task)) return h("td.blank");
    const reward = node.tasks[task];
    const meaning = `${node.name} has a recent local reward of ${percent(reward)} on ${task}.`;
    // The scale skips the middle tones, on which neither dark nor light figures can be read.
    const strong = reward >= 0.5;
    const style = `--heat: ${Math.round(strong ? 60 + 40 * reward : 4 + 90 * reward)}%`;
    return h(
      "td",
      { "data-define": meaning, class: strong && "strong", style },
      String(Math.round(100 * reward)),
    );
  };
  const row = (node) =>
    h(
      "tr",
      {},
      h("th", { scope: "row", ...define("name") }, peerName(node.name)),
      tasks.map(({ task }) => cell(node, task)),
    );
  const headings = [
    h("td"),
    tasks.map(({ task }) => h("th", { scope: "col", ...define("heat") }, h("span", {}, task))),
  ];
  return card(
    about,
    table(about.title, headings, reporting.map(row), tasks.length > 4 ? "heat many" : "heat"),
    last > 0 && h("div.legend", {}, "The nodes on this page of the table"),
  );
}
