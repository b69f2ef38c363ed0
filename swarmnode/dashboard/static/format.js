// Numbers and times as people read them. What is unknown is a dash, never a zero.

export const DASH = "–";
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const known = (show) => (value) => (value == null ? DASH : show(value));

export const count = known((value) => WHOLE.format(value));
export const percent = known((value) => `${(100 * value).toFixed(1)}%`);
export const points = known((value) => `${value < -0.0005 ? "−" : "+"}${Math.abs(100 * value).toFixed(1)}`);
const decimal = known((value) => value.toFixed(2).replace("-", "−"));
const signed = known((value) => (decimal(value).startsWith("−") ? "" : "+") + decimal(value));

/** Right and wrong answers give a share. Reward functions give numbers on a scale of their own. */
export const rewardScale = (parts) =>
  parts.length ? { show: decimal, change: signed, free: true } : { show: percent, change: points };

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const words = (slug) => slug.replaceAll("_", " ");

export const duration = known((seconds) => {
  if (seconds < 0.9995) return `${Math.round(1000 * seconds)} ms`;
  return seconds < 10 ? `${seconds.toFixed(1)} s` : span(seconds);
});

export function span(seconds) {
  if (seconds < 90) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${count(seconds / 86400)} days`;
}

export const ago = known((seconds) => (seconds < 1.5 ? "just now" : `${span(seconds)} ago`));

/** A simulation's clock starts at zero, and a node's is the calendar's. */
export function moment(time, virtual) {
  if (virtual) {
    const two = (part) => String(Math.floor(part) % 60).padStart(2, "0");
    return `${Math.floor(time / 3600)}:${two(time / 60)}:${two(time)}`;
  }
  const date = new Date(1000 * time);
  const today = date.toDateString() === new Date().toDateString();
  const clock = date.toTimeString();
  return today ? clock.slice(0, 8) : `${date.toDateString().slice(4, 10)}, ${clock.slice(0, 5)}`;
}
