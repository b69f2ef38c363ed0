// Who learns from whom: nodes on a ring, which stays still as the figures change.

import { h, svg } from "../dom.js";
import { count, plural } from "../format.js";
import { badge, card, define, empty, key } from "../parts.js";
import { linkTo, place } from "../state.js";

const RADIUS = 104;
const LABEL_LETTERS = 16;
const [FIRST_LETTERS, LAST_LETTERS] = [7, 6];

export function linksCard({ links, nodes, me, claimed }) {
  const about = { title: "Who learns from whom", about: "links", width: 5, aside: claimed && badge() };
  if (!links.length)
    return card(about, empty("Nobody yet", "An arrow appears when a node trains on another's groups."));
  const linked = new Set(links.flatMap((link) => [link.from, link.to]));
  const shown = nodes.filter((node) => linked.has(node.peer_id));
  shown.sort((one, other) => one.name.localeCompare(other.name, "en", { numeric: true }));
  const busiest = Math.max(1, ...shown.map((node) => node.taught));
  const spots = new Map(
    shown.map((node, n) => {
      const angle = (2 * Math.PI * n) / shown.length;
      const size = 5 + 7 * Math.sqrt(node.taught / busiest);
      return [node.peer_id, { ...node, size, x: RADIUS * Math.sin(angle), y: -RADIUS * Math.cos(angle) }];
    }),
  );
  const focus = spots.get(place().node ?? me);
  const widest = Math.max(...links.map((link) => link.groups));
  const kind = ({ from, to }) =>
    from === focus?.peer_id ? "gives" : to === focus?.peer_id ? "takes" : "apart";
  const arrows = links
    .toSorted((one, other) => (kind(other) === "apart") - (kind(one) === "apart"))
    .map((link) =>
      arrow(spots.get(link.from), spots.get(link.to), link.groups, link.groups / widest, kind(link)),
    );
  return card(
    about,
    svg(
      "svg.ring",
      { viewBox: "-230 -140 460 280", role: "group", "aria-label": about.title, class: focus && "focused" },
      arrows,
      [...spots.values()].map((spot) => circle(spot, spot === focus)),
    ),
    h(
      "div.legend",
      define("links"),
      focus
        ? [key("local", "It teaches"), key("peer", "It learns")]
        : h("span", {}, "Choose a node to follow its arrows"),
      shown.length < nodes.length &&
        h("span", {}, `${count(shown.length)} of ${plural(nodes.length, "node")}`),
    ),
  );
}

function arrow(from, to, groups, share, kind) {
  // Each bends to its own side, so that the two directions of a pair do not overlap.
  const bend = {
    x: 0.35 * (from.x + to.x) - 0.13 * (to.y - from.y),
    y: 0.35 * (from.y + to.y) + 0.13 * (to.x - from.x),
  };
  const back = Math.atan2(bend.y - to.y, bend.x - to.x);
  const width = 0.6 + (kind === "apart" ? 1.6 : 2.6) * share;
  const near = (distance, aside = 0) =>
    `${(to.x + distance * Math.cos(back) - aside * Math.sin(back)).toFixed(1)},` +
    `${(to.y + distance * Math.sin(back) + aside * Math.cos(back)).toFixed(1)}`;
  const [tip, base] = [to.size + 3, to.size + 8 + width];
  return svg(
    `g.arrow.${kind}`,
    { "data-define": `${to.name} trained on ${plural(groups, "group")} of ${from.name}.` },
    svg("path", { d: `M${from.x},${from.y} Q${bend.x},${bend.y} ${near(base)}`, "stroke-width": width }),
    svg("polygon", { points: `${near(tip)} ${near(base, 2 + width / 1.5)} ${near(base, -2 - width / 1.5)}` }),
  );
}

function circle({ peer_id, name, taught, online, x, y, size }, focused) {
  const letters = [...name];
  // Long names often differ only at the end. The tooltip and the table have them whole.
  const shortened = [...letters.slice(0, FIRST_LETTERS), "…", ...letters.slice(-LAST_LETTERS)];
  const label = letters.length > LABEL_LETTERS ? shortened.join("") : name;
  const upright = Math.abs(x) < 1;
  const out = 1 + (size + (upright ? 11 : 7)) / RADIUS;
  return svg(
    "a.spot",
    {
      href: linkTo({ node: peer_id }),
      class: focused ? "focus" : online === false && "offline",
      "data-define": `Others trained on ${plural(taught, "group")} of ${name}.`,
    },
    svg("circle", { cx: x, cy: y, r: size }),
    svg(
      "text",
      { x: x * out, y: y * out + 4, "text-anchor": upright ? "middle" : x > 0 ? "start" : "end" },
      label,
    ),
  );
}
