// The pieces that every view is made of.

import { DEFINITIONS } from "./definitions.js";
import { h } from "./dom.js";
import { choices, choose } from "./state.js";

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

export function line(definition, name, label, value, middle) {
  const attributes = { ...definition, tabindex: 0, "data-figure": name };
  return h("div.line", attributes, h("span.label", {}, label), middle, h("span.value", {}, value));
}

export const empty = (title, hint) => h("div.empty", {}, h("strong", {}, title), h("p", {}, withCode(hint)));

/** Our own sentences put commands in backticks. A flag is kept on one line. */
export const withCode = (text) => text.split("`").map((part, n) => (n % 2 ? h("code", {}, part) : withFlags(part)));

const withFlags = (text) => text.split(/((?<!\S)--[a-z][a-z-]*)/).map((part, n) => (n % 2 ? h("code.flag", {}, part) : part));

export const peerName = (name) => h("bdi.name", {}, name);

/** The end of a peer id. Pressing it copies the whole, and shows it, since a browser may refuse the clipboard. */
export function peerId(id, whole = false) {
  const pressed = choices.copied?.id === id;
  async function copy() {
    const done = await navigator.clipboard?.writeText(id).then(() => true, () => false);
    choose({ copied: { id, done } });
  }
  const label = pressed && choices.copied.done ? "Copied" : whole || pressed ? "Copy" : id.slice(-6);
  return h(
    "span.peer-id",
    define("peer_id"),
    h("button.id", { onclick: copy, "aria-label": `Copy the id ${id}`, "aria-live": "polite" }, label),
    (whole || pressed) && h("span.id.full", {}, id),
  );
}

/** A command to paste into a terminal. Pressing its button copies it, and a click selects it whole. */
export function command(purpose, text) {
  async function copy() {
    const done = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    choose({ copied: { id: text, done } });
  }
  const pressed = choices.copied?.id === text;
  const label = !pressed ? "Copy" : choices.copied.done ? "Copied" : "Select it to copy";
  return h(
    "div.command",
    { ...define("command"), "data-key": purpose },
    h("span.purpose", {}, purpose),
    h("code", {}, text),
    h("button.id", { onclick: copy, "aria-label": `Copy the command: ${purpose}`, "aria-live": "polite" }, label),
  );
}

export function search(label, placeholder, value, onInput) {
  const oninput = (event) => onInput(event.target.value);
  return h("input", { type: "search", placeholder, "aria-label": label, value, oninput });
}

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
