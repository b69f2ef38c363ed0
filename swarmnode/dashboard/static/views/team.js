// The team's one model: how good it is, who trained it, and what sharing it costs.

import { h } from "../dom.js";
import { count } from "../format.js";
import { card, define, empty, figure, heading, line, peerName, table } from "../parts.js";

const percent = (part, whole) => `${whole ? Math.round(Math.min(100, (100 * part) / whole)) : 0}%`;

export function teamCards(team, scale) {
  return team && [curveCard(team, scale), sharesCard(team), exchangesCard(team)];
}

function curveCard({ curve, best }, scale) {
  const aside = best && h("span", { ...define("team_best"), "data-figure": "team_best" }, `best ${scale.show(best[1])}`);
  const about = { title: "The team's model", about: "team_curve", width: 4, aside };
  if (!curve.length) return card(about, empty("No check yet", "Members check the model as they train."));
  const series = [{ label: "Held out", colour: "heldout", dots: true, points: curve }];
  const spec = { series, x: { label: "Step", show: count }, y: scale };
  const chart = h("line-chart", { spec, role: "img", "aria-label": "Held-out reward by the team's steps" });
  return card(about, h("div.chart.low", {}, chart));
}

function sharesCard({ members, steps }) {
  const row = (member) =>
    h(
      "tr",
      {},
      h(
        "th",
        { scope: "row" },
        h(
          "span.who",
          define("name"),
          peerName(member.name),
          !member.present && h("span.pill", define("team_away"), "away"),
        ),
      ),
      figure("team_steps", count(member.steps), true),
      figure("team_share", percent(member.steps, steps), true),
    );
  const headings = [
    heading("name", "Member", { number: false }),
    heading("team_steps", "Steps", { claimed: true }),
    heading("team_share", "Share", { claimed: true }),
  ];
  const about = { title: "Who trained it", about: "team_share", width: 4 };
  return card(about, table("Members' shares", headings, members.map(row), "short"));
}

function exchangesCard({ exchanges, exchanges_failed, bytes_sent, seconds, seconds_lost, network_seconds }) {
  const rows = [
    ["exchanges", "Exchanges", count(exchanges)],
    ["exchanges_failed", "that failed", count(exchanges_failed)],
    ["exchange_bytes", "Megabytes sent", count(Math.round(bytes_sent / 1e6))],
    ["exchange_time", "Time taken from training", percent(seconds_lost, seconds)],
    ["exchange_link", "Time with weights travelling", percent(network_seconds, seconds)],
  ];
  return card(
    { title: "Exchanges of weights", about: "exchanges", width: 4 },
    rows.map(([name, label, value]) => line(define(name), name, label, value)),
  );
}
