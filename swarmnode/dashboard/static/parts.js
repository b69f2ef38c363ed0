// The pieces that every view is made of.

import { DEFINITIONS } from "./definitions.js";
import { h } from "./dom.js";

export function define(term, claimed = false) {
  return { "data-define": DEFINITIONS[term] + (claimed ? " Self-reported." : "") };
}

/** A label whose definition the keyboard can reach. */
export const term = (name, label, claimed) =>
  h("span.term", { ...define(name, claimed), tabindex: 0 }, label);

export const claimedMark = () => h("span.mark", { role: "img", "aria-label": "self-reported" });

export const badge = () => h("span.badge.claimed", define("claimed"), claimedMark(), "self-reported");

export const key = (colour, label, dashed) =>
  h("span", {}, h("span.stroke", { class: dashed && "dashed", style: `color: var(--${colour})` }), label);

export function card({ title, about, id = about, aside, width = 6 }, ...content) {
  return h(
    `section.card.span-${width}`,
    { "data-key": id, "aria-label": title },
    h("header", {}, h("h2", {}, term(about, title)), aside),
    content,
  );
}

export function tile(name, label, value, note, claimed = false) {
  return h(
    "div.tile",
    { ...define(name, claimed), tabindex: 0, "data-figure": name },
    h("div.label", {}, label, claimed && claimedMark()),
    h("div.value", { class: claimed && "claimed" }, value),
    h("div.note", {}, note),
  );
}

export const empty = (title, hint) => h("div.empty", {}, h("strong", {}, title), h("p", {}, withCode(hint)));

/** Our own sentences put commands in backticks. */
export const withCode = (text) => text.split("`").map((part, n) => (n % 2 ? h("code", {}, part) : part));

export const peerName = (name) => h("bdi.name", {}, name);

export function select(label, value, options, onChange) {
  return h(
    "select",
    { "aria-label": label, onchange: (event) => onChange(event.target.value) },
    options.map(([one, text]) => h("option", { value: one, selected: one === value }, text)),
  );
}

/** Wide and long tables scroll inside their card, also by keyboard. */
export function table(label, headings, rows, kind) {
  const head = h("thead", {}, h("tr", {}, headings));
  return h(
    "div.scroll",
    { class: kind, tabindex: 0, role: "group", "aria-label": label },
    h("table", {}, head, h("tbody", {}, rows)),
  );
}

export function heading(name, label, { claimed = false, number = true } = {}) {
  return h(
    "th",
    { scope: "col", class: number && "number" },
    term(name, label, claimed),
    claimed && claimedMark(),
  );
}

export function figure(name, text, claimed = false) {
  return h("td.number", { ...define(name, claimed), class: claimed && "claimed", "data-figure": name }, text);
}

export const meter = (share, colour) =>
  h(
    "span.meter",
    {},
    h("span", { style: `width: ${100 * Math.min(1, share)}%; background: var(--${colour})` }),
  );
