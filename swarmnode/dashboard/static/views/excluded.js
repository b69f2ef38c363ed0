// Who is shut out and why, with whole ids. Some were never heard of, so the table of nodes lacks them.

import { h } from "../dom.js";
import { plural } from "../format.js";
import { card, command, define, peerId, peerName } from "../parts.js";
import { statePill } from "./nodes.js";

export function excludedCard({ excluded, allow_list, claimed }, title) {
  const row = (one) =>
    h(
      "div.excluded",
      { ...define("name"), "data-key": `${one.state} ${one.peer_id}` },
      statePill(one),
      peerName(one.name),
      claimed && peerId(one.peer_id, true),
      one.command && command("Admit it", one.command),
    );
  const rule = `An allow list is in force. It admits the organiser and ${plural(allow_list, "other peer")}.`;
  return (
    (excluded.length > 0 || allow_list != null) &&
    card(
      { title, about: "excluded", width: 12 },
      allow_list != null && h("p.lead", { ...define("not_allowed"), "data-figure": "allow_list" }, rule),
      excluded.length > 0 && h("div.scroll.short", {}, excluded.map(row)),
    )
  );
}
