// What a node has made, shared and taken from its peers. Groups and demonstrations are counted apart.

import { explainVerdict } from "../definitions.js";
import { h } from "../dom.js";
import { count, words } from "../format.js";
import { card, define, empty, figure, heading, line, meter, peerName, table } from "../parts.js";

export function trafficCard({ groups, demonstrations, rejected, rollbacks, rounds_undone, kind, role }, width) {
  const reasons = Object.entries(rejected ?? {}).sort(([, one], [, other]) => other - one);
  const refused = reasons.reduce((sum, [, number]) => sum + number, 0);
  const hasModel = !["seed", "observe"].includes(role);
  // The API's counts of peers' groups include their demonstrations.
  const groupsOnly = (name) => (groups[name] == null ? null : groups[name] - (demonstrations[name] ?? 0));
  const rows = [
    ["sampled", "Own groups", "local", hasModel ? groups.sampled : null],
    ["flat", "with equal rewards", "base", hasModel ? groups.flat : null],
    ["received", "Peers' groups received", "peer", groupsOnly("received")],
    ["used", "used", "peer", hasModel ? groupsOnly("used") : null],
    ["demonstrations_received", "Demonstrations received", "heldout", demonstrations.received || null],
    ["demonstrations_used", demonstrations.received ? "used" : "Demonstrations used", "heldout", demonstrations.used || null],
    ["demonstrations_made", "Own demonstrations", "local", demonstrations.made || null],
    ["given", "Handed to peers", "local", groups.given],
  ].filter(([, , , number]) => number != null);
  const most = Math.max(1, ...rows.map(([, , , number]) => number));
  const row = ([name, label, colour, number]) =>
    line({ ...define(name), class: /^[a-z]/.test(label) && "part" }, name, label, count(number), meter(number / most, colour));
  return card(
    { title: "Groups and demonstrations", about: "groups", width },
    rows.map(row),
    rejected && [
      h("hr"),
      line(define("rejected"), "rejected", kind === "node" ? "Rejected" : "Rejected by all nodes", count(refused)),
      h(
        "div.reasons",
        {},
        reasons.map(([reason, number]) =>
          line({ "data-define": explainVerdict(reason) }, `rejected-${reason}`, words(reason), count(number)),
        ),
      ),
    ],
    hasModel && rollbacks > 0 && line(define("rollbacks"), "rollbacks", "Rollbacks", count(rollbacks)),
    hasModel &&
      rounds_undone > 0 &&
      line(define("rounds_undone"), "rounds_undone", "Rounds lost since a checkpoint", count(rounds_undone)),
  );
}

export function partnersCard(partners, claimed, width) {
  const about = { title: "Who it learns with", about: "partners", width };
  if (!partners.length) {
    return card(
      about,
      empty("Nobody yet", "Peers appear here once this node has trained on their groups, or they on its own."),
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
