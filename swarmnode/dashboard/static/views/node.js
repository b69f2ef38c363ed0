// My node: is it working, is it learning, and is it of use to the others?

import { explainVerdict } from "../definitions.js";
import { h } from "../dom.js";
import { count, duration, plural, rewardScale, words } from "../format.js";
import { card, define, empty, figure, heading, line, meter, peerName, table, tile } from "../parts.js";
import { linkTo } from "../state.js";
import { learningCards } from "./learning.js";
import { teamCards } from "./team.js";

export function nodeView(summary, detail) {
  const claimed = summary.kind === "node";
  const whole = (title, hint) => h("section.card.span-12", {}, empty(title, hint), toSwarm(summary));
  const team = teamCards(detail.team, rewardScale(detail.parts));
  if (["seed", "observe"].includes(summary.role)) {
    const hint = "To train one too, run `swarmnode join` with the same invite.";
    return team ?? whole("This node trains no model", hint);
  }
  if (!summary.peer_id) {
    return whole(
      "Nothing to show yet",
      "Reward curves, timings and traffic appear here after a node's first round.",
    );
  }
  return [
    tiles(summary, claimed, rewardScale(detail.parts)),
    team,
    learningCards(summary, detail),
    timeCard(summary, detail),
    groupsCard(summary),
    partnersCard(detail.partners, claimed),
  ];
}

const toSwarm = ({ nodes_known }) =>
  nodes_known > 0 && h("a.button.centred", { href: linkTo({ view: "swarm" }) }, "See the swarm");

function tiles(
  { round, rounds, round_seconds, reward, heldout, base, peers, nodes_online, groups, role },
  claimed,
  { show, change, free },
) {
  const gain = `${change(heldout - base)}${free ? "" : " points"} since base`;
  let against = base == null ? "base not checked" : gain;
  if (heldout == null) against = base == null ? "not checked yet" : `base has ${show(base)}`;
  const pace = [
    rounds != null && `of ${count(rounds)}`,
    round_seconds != null && `${duration(round_seconds)} each`,
  ];
  return h(
    "div.tiles",
    {},
    tile("round", "Round", count(round), pace.filter(Boolean).join(", ") || "none played yet"),
    tile("reward", "Local reward", show(reward), role === "learn" ? "it samples nothing" : "in recent rounds"),
    tile("heldout", "Held-out reward", show(heldout), against),
    tile(
      "peers",
      "Peers",
      count(peers),
      nodes_online ? `${plural(nodes_online, "node")} online` : "none in touch",
    ),
    tile("taught", "Used by peers", count(groups.taught), "of this node's groups", claimed),
  );
}

function timeCard({ round_seconds }, { seconds, tokens_sampled }) {
  const about = { title: "Where a round's time goes", about: "round_seconds", width: 4 };
  if (!round_seconds) return card(about, empty("No round yet", "The first can take a few minutes."));
  const parts = [
    ["sampling", "Sampling", "local"],
    ["training", "Training", "heldout"],
    ["other", "Sharing and the rest", "base"],
  ];
  const slice = ([name, , colour]) =>
    h("span", {
      ...define(name),
      style: `flex: ${(1000 * seconds[name]) / round_seconds}; background: var(--${colour})`,
    });
  const row = ([name, label, colour]) =>
    line(
      define(name),
      name,
      [h("span.swatch", { style: `background: var(--${colour})` }), label],
      duration(seconds[name]),
      h("span.share", {}, `${Math.round((100 * seconds[name]) / round_seconds)}%`),
    );
  return card(
    about,
    h("div.stack", {}, parts.map(slice)),
    parts.map(row),
    h("hr"),
    line(define("round_seconds"), "round_seconds", "A whole round", duration(round_seconds)),
    tokens_sampled > 0 &&
      line(define("tokens"), "tokens", "Tokens sampled a second", count(tokens_sampled / seconds.sampling)),
  );
}

function groupsCard({ groups, rejected, rollbacks, rounds_undone, kind }) {
  const reasons = Object.entries(rejected ?? {}).sort(([, one], [, other]) => other - one);
  const refused = reasons.reduce((sum, [, number]) => sum + number, 0);
  const rows = [
    ["sampled", "Made here", "local"],
    ["flat", "with equal rewards", "base"],
    ["given", "Given", "local"],
    ["received", "Received", "peer"],
    ["used", "Used", "peer"],
  ].filter(([name]) => groups[name] != null);
  const most = Math.max(1, ...rows.map(([name]) => groups[name]));
  return card(
    { title: "Groups", about: "groups", width: 4 },
    rows.map(([name, label, colour]) =>
      line(define(name), name, label, count(groups[name]), meter(groups[name] / most, colour)),
    ),
    rejected && [
      h("hr"),
      line(
        define("rejected"),
        "rejected",
        kind === "node" ? "Rejected" : "Rejected by all nodes",
        count(refused),
      ),
      h(
        "div.reasons",
        {},
        reasons.map(([reason, number]) =>
          line({ "data-define": explainVerdict(reason) }, `rejected-${reason}`, words(reason), count(number)),
        ),
      ),
    ],
    rollbacks > 0 && line(define("rollbacks"), "rollbacks", "Rollbacks", count(rollbacks)),
    rounds_undone > 0 &&
      line(define("rounds_undone"), "rounds_undone", "Rounds undone by kills", count(rounds_undone)),
  );
}

function partnersCard(partners, claimed) {
  const about = { title: "Who it learns with", about: "partners", width: 4 };
  if (!partners.length) {
    return card(
      about,
      empty("Nobody yet", "Peers appear here once a group has been trained on, either way."),
    );
  }
  const row = ({ name, used, taught, banned }) =>
    h(
      "tr",
      {},
      h(
        "th",
        { scope: "row" },
        h(
          "span.who",
          define("name"),
          peerName(name),
          banned && h("span.pill.problem", define("distrusted"), "distrusted"),
        ),
      ),
      figure("used_from", count(used)),
      figure("taught_to", count(taught), claimed),
    );
  const headings = [
    heading("name", "Peer", { number: false }),
    heading("used_from", "We used"),
    heading("taught_to", "They used", { claimed }),
  ];
  return card(about, table("Partners", headings, partners.map(row), "short"));
}
