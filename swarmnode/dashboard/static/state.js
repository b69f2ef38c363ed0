// What the reader has chosen. The view, run and node are in the address, so that links and Back work.

const DEFAULTS = { task: "", sort: "name", descending: false, filter: "", state: "", page: 0, rollouts: null, copied: null };
export const choices = { ...DEFAULTS };

export function choose(changes) {
  Object.assign(choices, changes);
  dispatchEvent(new Event("choice"));
}

export const forgetChoices = () => Object.assign(choices, DEFAULTS);

export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const query = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value));

export const linkTo = (changes) => `#${query({ ...place(), ...changes })}`;

export function goTo(changes) {
  location.hash = linkTo(changes);
}
