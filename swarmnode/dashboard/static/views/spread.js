// First solutions and their spread: for each task, how many nodes had solved it by each moment.

import { h, svg } from "../dom.js";
import { count, moment, plural, span } from "../format.js";
import { badge, card, define, empty, key, peerName } from "../parts.js";

export function spreadCard({ tasks, nodes, claimed, virtual_time }) {
  const about = {
    title: "First solutions and their spread",
    about: "spread",
    width: 6,
    aside: claimed && badge(),
  };
  const solved = tasks
    .filter((task) => task.first)
    .sort((one, other) => one.spread[0][0] - other.spread[0][0]);
  if (!solved.length)
    return card(about, empty("Nothing solved yet", "A task appears here with its first right answer."));
  const names = new Map(nodes.map((node) => [node.peer_id, node.name]));
  const solvers = (task) => task.spread.at(-1)?.[1] ?? 0;
  const everyone = Math.max(
    nodes.filter((node) => Object.keys(node.tasks).length).length,
    ...solved.map(solvers),
  );
  // The axis ends just after the last first solution: up to now, a long run would squeeze them all into a corner.
  const start = solved[0].spread[0][0];
  const length = Math.max(4, 1.1 * (Math.max(...solved.map((task) => task.spread.at(-1)[0])) - start));
  const x = (time) => 2 + (98 * (time - start)) / length;

  const row = (task) => {
    const { first, spread } = task;
    const steps = spread.map(
      ([time, number]) => `H${x(time).toFixed(2)}V${(100 - (96 * number) / everyone).toFixed(1)}`,
    );
    const path = first && `M${x(spread[0][0])},100${steps.join("")}H100`;
    const story = first
      ? `${names.get(first)} first solved ${task.task} at ${moment(spread[0][0], virtual_time)}. ` +
        `${plural(solvers(task), "node")} had within ${span(spread.at(-1)[0] - spread[0][0])}.`
      : `No node has solved ${task.task} yet.`;
    return h(
      "div.solved",
      { "data-define": story, tabindex: 0 },
      h(
        "div",
        {},
        h("strong.name", {}, task.task),
        h("small", {}, first ? peerName(`first: ${names.get(first)}`) : "unsolved"),
      ),
      svg(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
        first && [
          svg("path.area", { d: `${path}V100Z` }),
          svg("path.edge", { d: path }),
          svg("path.first", { d: `M${x(spread[0][0])},0V100` }),
        ],
      ),
      h("span.number", {}, `${count(solvers(task))} of ${count(everyone)}`),
    );
  };
  const ticks = [0, 0.5, 1].map((share) => h("span", {}, moment(start + share * length, virtual_time)));
  return card(
    about,
    [...solved, ...tasks.filter((task) => !task.first)].map(row),
    h("div.solved", define("spread"), h("span"), h("div.axis", {}, ticks)),
    h("div.legend", {}, key("heldout", "First right answer"), key("local", "Nodes that have solved it")),
  );
}
