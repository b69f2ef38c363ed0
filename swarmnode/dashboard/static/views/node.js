// My node: is it working, is it learning, and is it of use to the others? Each role has its own page.

import { h } from "../dom.js";
import { count, duration, plural, rewardScale } from "../format.js";
import { card, define, empty, line, tile } from "../parts.js";
import { labelsCard, lossCard } from "./labels.js";
import { curveCard, partCards, tasksCard } from "./learning.js";
import { learnersCard, lessonsCards } from "./teaching.js";
import { teamCards } from "./team.js";
import { partnersCard, trafficCard } from "./traffic.js";

export function nodeView(summary, detail) {
  if (["seed", "observe"].includes(summary.role)) return hubPage(summary, detail);
  if (summary.is_teacher) return teacherPage(summary, detail);
  if (!summary.peer_id && !summary.round) {
    const hint = "Reward curves, timings and traffic appear here after a node's first round.";
    return h("section.card.span-12", {}, empty("Nothing to show yet", hint));
  }
  return trainerPage(summary, detail);
}

const tiles = (...all) => h("div.tiles", {}, all);

const peersTile = ({ peers, nodes_online }) =>
  tile("peers", "Peers", count(peers), peers ? `${plural(nodes_online, "node")} online` : "none in touch");

/** A seed or an observer has no model of its own. */
function hubPage(summary, detail) {
  return [
    tiles(
      peersTile(summary),
      tile("known", "Nodes heard of", count(summary.nodes_known), "lately"),
      tile("passed", "Checked here", count(summary.groups.received), "groups and demonstrations"),
    ),
    teamCards(detail.team, rewardScale(detail.parts)),
    trafficCard(summary, 12),
  ];
}

function teacherPage(summary, detail) {
  const { demonstrations, groups } = summary;
  return [
    tiles(
      tile("learners", "Learners", count(detail.learners.length), "asking now"),
      tile("demonstrations_made", "Demonstrations", count(demonstrations.made), "written for learners"),
      tile("taught", "Used by peers", count(groups.taught), "to train on", true),
      peersTile(summary),
    ),
    learnersCard(detail),
  ];
}

function trainerPage(summary, detail) {
  const claimed = summary.kind === "node";
  const scale = rewardScale(detail.parts);
  const { groups, role, answers_used, peers } = summary;
  const hasCompany = peers > 0 || detail.partners.length > 0 || groups.received > 0 || !claimed;
  const top = tiles(
    roundTile(summary),
    role !== "contribute" && heldoutTile(summary, scale),
    role !== "contribute" && claimed && !detail.team && bestTile(summary, scale),
    answers_used > 0 && tile("answers_used", "Rows imitated", count(answers_used), "counting every pass"),
    role !== "learn" && (summary.reward != null || !answers_used) && rewardTile(summary, scale),
    peersTile(summary),
    hasCompany && tile("taught", "Used by peers", count(groups.taught), "of its own work", claimed),
  );
  const first = [top, teamCards(detail.team, scale), lessonsCards(detail, scale), curveCard(summary, detail, scale)];
  if (!answers_used && !detail.labels.length) {
    const sharing = [timeCard(summary, detail, 4), trafficCard(summary, 4), partnersCard(detail.partners, claimed, 4)];
    return [first, tasksCard(detail, scale, 5), partCards(detail.parts, scale), sharing];
  }
  // A node that learns a file: how well each label is learned matters more than its traffic.
  const hasLoss = detail.loss.length > 0;
  const hasTraffic = hasCompany || groups.sampled > 0 || summary.rounds_undone > 0 || summary.rollbacks > 0;
  const width = 12 / ([hasLoss, hasTraffic, hasCompany].filter(Boolean).length || 1);
  return [
    first,
    hasLoss ? lossCard(detail.loss, 5) : timeCard(summary, detail, 5),
    labelsCard(summary, detail.labels),
    detail.tasks.length > 1 && tasksCard(detail, scale, 12),
    partCards(detail.parts, scale),
    hasLoss && timeCard(summary, detail, width),
    hasTraffic && trafficCard(summary, width),
    hasCompany && partnersCard(detail.partners, claimed, width),
  ];
}

function roundTile({ round, rounds, round_seconds }) {
  const pace = [rounds != null && `of ${count(rounds)}`, round_seconds != null && `${duration(round_seconds)} each`];
  return tile("round", "Round", count(round), pace.filter(Boolean).join(", ") || "none played yet");
}

const roundsText = ([first, last]) =>
  first === last ? `in round ${count(last)}` : `in rounds ${count(first)} to ${count(last)}`;

function rewardTile({ reward, reward_rounds, round }, { show }) {
  const without = round ? "it has sampled nothing lately" : "it comes with the first round";
  return tile("reward", "Local reward", show(reward), reward_rounds ? roundsText(reward_rounds) : without);
}

function heldoutTile({ heldout, heldout_note, base }, { show, change, free }) {
  let against = base != null && `base model: ${show(base)}`;
  if (heldout != null) {
    const gain = `${change(heldout - base)}${free ? "" : " points"} from the base model`;
    against = base == null ? "base model not measured" : gain;
  }
  const note = heldout_note ?? (heldout == null ? "not checked yet" : "at the last check");
  return tile("heldout", "Held-out reward", show(heldout), [h("div", {}, note), h("div", {}, against)]);
}

function bestTile({ saved }, { show }) {
  if (saved?.best_round == null) {
    const note = saved ? "saved, with no held-out check" : "none is saved yet";
    return tile("checkpoint", "Checkpoint", saved ? `Round ${count(saved.round)}` : show(null), note);
  }
  const { best_round, best_heldout, result_round } = saved;
  const exported = result_round !== best_round && `export writes the newer round ${count(result_round)}`;
  const note = [h("div", {}, `${show(best_heldout)} held out`), h("div", {}, exported)];
  return tile("best", "Best checkpoint", best_round ? `Round ${count(best_round)}` : "Untrained", note);
}

function timeCard({ round_seconds }, { seconds, tokens_sampled }, width) {
  const about = { title: "Where a round's time goes", about: "round_seconds", width };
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
