// Swarm: how many are there, who are they, and how does skill spread among them?

import { h } from "../dom.js";
import { ago, count, moment, percent } from "../format.js";
import { card, empty, tile } from "../parts.js";
import { excludedCard } from "./excluded.js";
import { heatCard } from "./heat.js";
import { linksCard } from "./links.js";
import { nodesCard, pageOf } from "./nodes.js";
import { spreadCard } from "./spread.js";

export function swarmView(summary, detail) {
  if (!detail.nodes.length) {
    const hint =
      "Nodes appear here as their signed status records arrive, a few seconds after this one connects.";
    return h("section.card.span-12", {}, empty("No node heard of yet", hint));
  }
  const swarm = { ...detail, me: summary.peer_id, claimed: summary.kind === "node" };
  const page = pageOf(swarm.nodes);
  return [
    tiles(summary, swarm),
    excludedCard(swarm, "Who is shut out"),
    onlineCard(swarm),
    linksCard(swarm),
    nodesCard(swarm, page),
    heatCard(swarm, page),
    spreadCard(swarm),
  ];
}

function tiles(summary, { nodes, tasks, claimed, updated }) {
  const { nodes_online, nodes_known, state, now, swarm_reward, rounds_per_minute } = summary;
  const unknown = nodes.every((node) => node.online == null);
  const speed = unknown ? null : rounds_per_minute;
  const paused = nodes.filter((node) => node.online && node.paused).length;
  let note = paused ? `${count(paused)} of them paused` : "now";
  if (unknown) note = `last known ${ago(now - updated)}`;
  else if (!claimed && state !== "running") note = "when the run ended";
  return h(
    "div.tiles",
    {},
    tile("online", "Nodes online", count(unknown ? null : nodes_online), note),
    tile("known", "Nodes heard of", count(nodes_known), claimed ? "lately" : "in this run"),
    tile("swarm_reward", "Mean reward", percent(swarm_reward), `of the ${claimed ? "nodes at work" : "measured nodes"}`, claimed),
    tile(
      "swarm_speed",
      "Rounds a minute",
      speed && speed < 10 ? speed.toFixed(1) : count(speed),
      "all together",
      claimed,
    ),
    tile(
      "spread",
      "Tasks solved",
      `${tasks.filter((task) => task.first).length} of ${tasks.length}`,
      "by at least one node",
      claimed,
    ),
  );
}

/** Nobody counted while this node was off, so the line breaks there. */
function withGaps(counts) {
  const steps = counts.slice(1).map(([time], n) => time - counts[n][0]);
  const usual = steps.toSorted((one, other) => one - other)[steps.length >> 1];
  return counts.flatMap((point, n) =>
    steps[n] > 60 + 4 * usual ? [point, [point[0] + usual, null]] : [point],
  );
}

function onlineCard({ online, virtual_time }) {
  const about = { title: "Nodes online", about: "online", width: 7 };
  if (!online.length) return card(about, empty("No count yet", "One is taken about every ten seconds."));
  const spec = {
    series: [{ label: "Online", colour: "local", area: true, points: withGaps(online) }],
    x: {
      label: "At",
      time: virtual_time ? "virtual" : "calendar",
      show: (time) => moment(time, virtual_time),
    },
    y: { show: count, whole: true },
  };
  return card(
    about,
    h("div.chart", {}, h("line-chart", { spec, role: "img", "aria-label": "Nodes online over time" })),
  );
}
