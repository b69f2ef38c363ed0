// Demonstrations: who teaches this node what and to what effect, and whom a teacher teaches.

import { h } from "../dom.js";
import { DASH, count } from "../format.js";
import { card, define, empty, figure, heading, peerName, table } from "../parts.js";

const name = (text, ...marks) => h("th", { scope: "row" }, h("span.who", define("name"), peerName(text), marks));

export function lessonsCards({ teachers, lessons }, scale) {
  return teachers.length > 0 && [teachersCard(teachers), effectCard(lessons, scale)];
}

function teachersCard(teachers) {
  const row = ({ peer_id, name: text, online, last_round, demonstrations }) =>
    h(
      "tr",
      { "data-key": peer_id },
      name(text, online === false && h("span.pill.warning", define("teacher_left"), "left")),
      h(
        "td.wraps",
        { ...define("demonstrations_used"), "data-figure": "lessons_by_task" },
        Object.entries(demonstrations).map(([task, number]) => `${count(number)} of ${task}`).join(", "),
      ),
      figure("last_lesson", count(last_round)),
    );
  const headings = [
    heading("name", "Teacher", { number: false }),
    heading("demonstrations_used", "Demonstrations used", { number: false }),
    heading("last_lesson", "Last round"),
  ];
  return card({ title: "Who teaches it", about: "teachers", width: 7 }, table("Teachers", headings, teachers.map(row), "short"));
}

function effectCard(lessons, { show, change }) {
  const row = ({ task, first_round, before, now }) =>
    h(
      "tr",
      { "data-key": task },
      h("th", { scope: "row", ...define("lesson") }, task),
      figure("first_lesson", count(first_round)),
      figure("before_lessons", show(before)),
      figure("since_lessons", show(now)),
      figure("lesson_gain", change(before == null || now == null ? null : now - before)),
    );
  const headings = [
    heading("lesson", "Task", { number: false }),
    heading("first_lesson", "From round"),
    heading("before_lessons", "At first"),
    heading("since_lessons", "Now"),
    heading("lesson_gain", "Gain"),
  ];
  const about = { title: "Its own reward on the taught tasks", about: "lesson", width: 5 };
  return card(about, table("Taught tasks", headings, lessons.map(row), "short"));
}

/** Those who ask now, and then those who only say that they have used this teacher's work. */
export function learnersCard({ learners, partners }) {
  const about = { title: "Whom it teaches", about: "learners", width: 12 };
  const used = new Map(partners.map((one) => [one.peer_id, one.taught]));
  const earlier = partners.filter((one) => one.taught && !learners.some(({ peer_id }) => peer_id === one.peer_id));
  if (!learners.length && !earlier.length) {
    return card(about, empty("Nobody has asked yet", "A member asks for demonstrations while it fails at a task."));
  }
  const wanted = (skills) => {
    const pairs = Object.keys(skills).sort().map((skill) => skill.split(":"));
    const levels = (task) => pairs.filter(([one]) => one === task).map(([, level]) => level);
    return [...new Set(pairs.map(([task]) => task))].map((task) => `${task} (${levels(task).join(", ")})`);
  };
  const row = ({ peer_id, name: text, skills }) =>
    h(
      "tr",
      { "data-key": peer_id },
      name(text),
      h("td.wraps.claimed", { ...define("asks_for", true), "data-figure": "asks_for" }, skills ? wanted(skills).join(", ") : DASH),
      figure("taught_to", count(used.get(peer_id) ?? 0), true),
    );
  const headings = [
    heading("name", "Learner", { number: false }),
    heading("asks_for", "Asks for tasks (levels)", { number: false, claimed: true }),
    heading("taught_to", "Has used", { claimed: true }),
  ];
  return card(about, table("Learners", headings, [...learners, ...earlier].map(row), "medium"));
}
