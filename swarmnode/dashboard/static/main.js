// Asks the server for the open view, again and again, and draws it.

import "./chart.js";
import { h, update } from "./dom.js";
import { LOST, frame } from "./frame.js";
import { forgetChoices, place, query } from "./state.js";
import { watchTheme } from "./theme.js";
import { watchDefinitions } from "./tooltip.js";
import { armsView } from "./views/arms.js";
import { leaderboardView } from "./views/leaderboard.js";
import { nodeView } from "./views/node.js";
import { rolloutsView } from "./views/rollouts.js";
import { swarmView } from "./views/swarm.js";

const VIEWS = {
  arms: armsView,
  node: nodeView,
  swarm: swarmView,
  rollouts: rolloutsView,
  leaderboard: leaderboardView,
};
const POLL_MS = 2000;
const PATIENCE_MS = 15000;

let shown = {}; // view, summary, detail, when they were received, and any error since
let latest = 0;
let timer;

async function get(route, fields) {
  const address = `api/${route}?${query({ ...fields, partial: 1 })}`;
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { explained: true });
  return answer;
}

async function poll() {
  clearTimeout(timer);
  const ticket = ++latest;
  const asked = place();
  let next;
  try {
    // The server's default run moves on as runs finish, but the page stays with the one that it shows.
    const run = asked.run ?? (shown.error ? null : shown.summary?.run);
    const summary = await get("summary", { run, node: asked.node });
    const view = Object.hasOwn(VIEWS, asked.view) ? asked.view : firstView(summary);
    const detail = await get(view, { run: summary.run, node: asked.node });
    summary.progress = Math.min(summary.progress, detail.progress);
    next = { view, summary, detail, received: performance.now() };
  } catch (error) {
    next = { ...shown, error: error.explained ? error.message : LOST };
  }
  if (ticket !== latest) return;
  if (next.summary?.run !== shown.summary?.run) forgetChoices();
  shown = next;
  if (!document.hidden) timer = setTimeout(poll, !shown.error && shown.summary.progress < 1 ? 50 : POLL_MS);
  draw();
}

function firstView({ kind, role, state, nodes_known, runs }) {
  if (new Set(runs.map((run) => run.split("/")[0])).size > 1) return "arms";
  const trains = !["seed", "observe"].includes(role) && !(state === "waiting" && nodes_known);
  return kind === "node" && trains ? "node" : "swarm";
}

function draw() {
  const { view, summary, detail } = shown;
  const content = summary && h("div.grid", { "data-key": view }, VIEWS[view](summary, detail));
  update(document.getElementById("page"), frame(shown, content));
}

watchTheme(draw);
watchDefinitions(document.getElementById("tooltip"));
addEventListener("choice", draw);
addEventListener("hashchange", poll);
document.addEventListener("visibilitychange", () => document.hidden || poll());
draw();
poll();
