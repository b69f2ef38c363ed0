// The table of nodes: sorted, filtered, and drawn a page at a time, since there may be thousands.

import { h } from "../dom.js";
import { DASH, ago, count, duration, moment, percent, words } from "../format.js";
import { card, claimedMark, define, empty, peerId, peerName, search, select, table } from "../parts.js";
import { choices, choose, linkTo } from "../state.js";

const PAGE_ROWS = 15;
const collator = new Intl.Collator("en", { numeric: true });
const STATES = ["online", "paused", "offline", "unknown", "distrusted", "not_allowed", "banned"];
const stateText = (state) => (state === "not_allowed" ? "not on the allow list" : state);
const hardware = (node) => node.hardware ?? node.device;

// `claim` marks what a real node says about itself; `real` what a simulated one does not have.
const COLUMNS = [
  { key: "name", label: "Node", text: true },
  { key: "state", label: "State", text: true, of: (node) => STATES.indexOf(node.state) },
  { key: "reward", label: "Reward", show: percent, claim: true },
  { key: "heldout", label: "Held out", show: percent, claim: true },
  { key: "round", label: "Round", show: count, claim: true },
  { key: "round_seconds", label: "Round time", show: duration, claim: true },
  { key: "model", label: "Model", text: true, claim: true, of: (node) => node.model?.split("/").at(-1) },
  { key: "hardware", label: "Hardware", text: true, claim: true, real: true, of: hardware },
  { key: "taught", label: "Taught", show: count, claim: true },
  { key: "verified", label: "Verified", show: count, real: true },
  { key: "seen", label: "Last seen" },
];
const valueOf = (column, node) => (column.of ? column.of(node) : node[column.key]);

/** The rows that the table and the heat map both show. */
export function pageOf(nodes) {
  const wanted = choices.filter.trim().toLowerCase();
  const column = COLUMNS.find(({ key }) => key === choices.sort);
  const matches = (node) =>
    (!choices.state || node.state === choices.state) &&
    [node.name, node.peer_id, node.model, hardware(node), node.role, stateText(node.state)].some((text) =>
      text?.toLowerCase().includes(wanted),
    );
  const order = (first, second) => {
    const [one, other] = [valueOf(column, first), valueOf(column, second)];
    if (one == null || other == null) return (one == null) - (other == null);
    return (column.text ? collator.compare(one, other) : one - other) * (choices.descending ? -1 : 1);
  };
  const found = nodes.filter(matches).sort(order);
  const last = Math.max(0, Math.ceil(found.length / PAGE_ROWS) - 1);
  const number = Math.min(choices.page, last);
  return {
    rows: found.slice(number * PAGE_ROWS, (number + 1) * PAGE_ROWS),
    number,
    last,
    total: found.length,
  };
}

export function nodesCard(swarm, page) {
  const columns = COLUMNS.filter((column) => swarm.claimed || !column.real);
  const counted = STATES.map((state) => [state, swarm.nodes.filter((node) => node.state === state).length]);
  const states = counted
    .filter(([state, number]) => number || state === choices.state)
    .map(([state, number]) => [state, `${stateText(state)} (${count(number)})`]);
  const aside = h(
    "div.filters",
    {},
    h(
      "span",
      define("state"),
      select("State", choices.state, [["", "All states"], ...states], (state) => choose({ state, page: 0 })),
    ),
    search("Filter nodes by name, id, model, hardware, role or state", "Filter nodes", choices.filter, (filter) =>
      choose({ filter, page: 0 }),
    ),
  );
  const row = (node) =>
    h(
      "tr",
      { class: node.online === false && "offline", "data-key": node.peer_id },
      columns.map((column) => cell(column, node, swarm)),
    );
  return card(
    { title: "Nodes", about: "known", width: 12, aside },
    page.total
      ? table(
          "Nodes",
          columns.map((column) => sorter(column, swarm.claimed)),
          page.rows.map(row),
          "nodes",
        )
      : empty("No node matches", "The filter looks at names, ids, models, hardware, roles and states."),
    page.last > 0 && pager(page),
  );
}

function sorter({ key, label, text, claim }, claimed) {
  const current = choices.sort === key;
  const sort = () => choose({ sort: key, descending: current ? !choices.descending : !text, page: 0 });
  return h(
    "th",
    {
      scope: "col",
      class: text ? "text" : "number",
      "aria-sort": current && (choices.descending ? "descending" : "ascending"),
    },
    h(
      "button.plain",
      { ...define(key, claim && claimed), onclick: sort },
      label,
      claim && claimed && claimedMark(),
    ),
  );
}

function cell(column, node, { claimed, me, time, virtual_time }) {
  if (column.key === "name") return h("th", { scope: "row" }, who(node, claimed, me));
  if (column.key === "state") return h("td.text", { ...define("state"), "data-figure": "state" }, statePill(node));
  const value = valueOf(column, node);
  const attributes = { ...define(column.key, column.claim && claimed), "data-figure": column.key };
  if (column.key === "model" && value) attributes["data-define"] += ` In full: ${node.model}`;
  if (column.text) return h("td.text", attributes, peerName(value ?? DASH));
  const seen = (when) => (claimed ? ago(time - when) : moment(when, virtual_time));
  return h("td.number", attributes, value == null ? DASH : (column.show ?? seen)(value));
}

const TONES = { online: "good", paused: "warning", distrusted: "problem", not_allowed: "problem", banned: "problem" };

export const statePill = ({ state }) =>
  h("span.pill", { class: TONES[state], ...(TONES[state] === "problem" && define(state)) }, stateText(state));

function who({ peer_id, name, state, role, model }, real, me) {
  // Only a simulation has every node's history. A real peer becomes the centre of the picture above.
  const link = {
    href: linkTo(real ? { node: peer_id } : { view: "node", node: peer_id }),
    onclick: () => scrollTo(0, 0),
  };
  return h(
    "span.who",
    define("name"),
    h(`span.dot.${state}`, { role: "img", "aria-label": stateText(state) }),
    h("a", link, peerName(name)),
    real && peerId(peer_id),
    real && peer_id === me && h("span.pill.good", {}, "this node"),
    role && role !== "train" && h("span.pill", {}, role === "contribute" && model === "scripted" ? "teacher" : words(role)),
  );
}

function pager({ number, last, total, rows }) {
  const turn = (label, page) =>
    h(
      "button",
      {
        "aria-disabled": String(page < 0 || page > last),
        onclick: () => page >= 0 && page <= last && choose({ page }),
      },
      label,
    );
  const first = number * PAGE_ROWS;
  return h(
    "div.pager",
    {},
    h("span", define("shown"), `${count(first + 1)}–${count(first + rows.length)} of ${count(total)}`),
    turn("Previous", number - 1),
    turn("Next", number + 1),
  );
}
