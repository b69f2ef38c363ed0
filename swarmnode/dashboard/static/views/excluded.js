// Who is banned or distrusted, with whole ids. Some were never heard of, so the table of nodes lacks them.

import { h } from "../dom.js";
import { card, define, peerId, peerName } from "../parts.js";
import { statePill } from "./nodes.js";

export function excludedCard({ excluded, claimed }) {
  const row = (one) =>
    h(
      "div.excluded",
      { ...define("name"), "data-key": `${one.state} ${one.peer_id}` },
      statePill(one),
      peerName(one.name),
      claimed && peerId(one.peer_id, true),
    );
  return (
    excluded.length > 0 &&
    card({ title: "Banned and distrusted", about: "excluded", width: 12 }, h("div.scroll.short", {}, excluded.map(row)))
  );
}
