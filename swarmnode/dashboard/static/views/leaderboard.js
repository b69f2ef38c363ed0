// Published adapters as this node measured them, and below those the members that only make claims.

import { h } from "../dom.js";
import { DASH, ago, count, plural, rewardScale } from "../format.js";
import { card, command, define, empty, figure, heading, peerId, peerName, table } from "../parts.js";
import { excludedCard } from "./excluded.js";

const MOST_ROWS = 100;

export function leaderboardView({ commands }, board) {
  const { members, bases, checked, questions, time, claimed } = board;
  const { show } = rewardScale(board.is_accuracy ? [] : ["reward"]);
  const range = (interval) => (interval ? `${show(interval[0])} – ${show(interval[1])}` : DASH);
  const measured = (one) => [figure("checked", show(one.accuracy)), figure("interval", range(one.interval))];
  const model = (one) => h("td.text", define("model"), peerName(one.model?.split("/").at(-1) ?? DASH));
  const note = ({ rank, problem, published }) =>
    rank ? "" : (problem ?? (published ? "Not measured yet" : "No adapter published"));
  const member = (one) =>
    h(
      "tr",
      { "data-key": one.peer_id },
      figure("rank", count(one.rank)),
      h("th", { scope: "row", ...define("name") }, peerName(one.name)),
      h("td", {}, claimed && peerId(one.peer_id)),
      model(one),
      measured(one),
      figure("checked_round", count(one.checked_round)),
      figure("heldout", show(one.self_reported.heldout), claimed),
      figure("verified", count(one.verified)),
      figure("taught", count(one.self_reported.used), claimed),
      h("td", define("unchecked"), note(one)),
    );
  const base = (one) =>
    h(
      "tr",
      {},
      h("td"),
      h("th", { scope: "row" }, "Base model"),
      h("td"),
      model(one),
      measured(one),
      h("td", { colspan: 5 }),
    );
  const headings = [
    heading("rank", "Rank"),
    heading("name", "Node", { number: false }),
    heading("peer_id", "Id", { number: false }),
    heading("model", "Model", { number: false }),
    heading("checked", "Checked"),
    heading("interval", "Interval"),
    heading("checked_round", "At round"),
    heading("heldout", "Held out", { claimed }),
    heading("verified", "Verified"),
    heading("taught", "Taught", { claimed }),
    heading("unchecked", "Note", { number: false }),
  ];
  const state = questions
    ? `Measured ${ago(time - checked)}, on ${plural(questions, "question")}.`
    : "No adapter has been measured here.";
  const more = members.length > MOST_ROWS ? ` These are the first ${MOST_ROWS} of ${count(members.length)}.` : "";
  const ranking = card(
    { title: "Leaderboard", about: "leaderboard", width: 12 },
    members.length
      ? [
          claimed && h("p", define("leaderboard"), state + more),
          claimed && command("Measure the published adapters", commands.leaderboard),
          table("Leaderboard", headings, [...members.slice(0, MOST_ROWS).map(member), ...bases.map(base)]),
        ]
      : empty("No member to rank", "A member that trains appears here. It is ranked if it joins with `--publish`."),
  );
  return [ranking, excludedCard(board, "Not ranked, because they are shut out")];
}
