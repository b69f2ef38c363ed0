// A second implementation of generators.md and of the answer formats, checked against the vectors:
//   node protocol/vectors/check.mjs
// Word lists and tables are read from that page, and each sentence must stand in it, so a slip there fails here.
import { deepStrictEqual, ok } from "node:assert";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";

const read = (path) => readFileSync(new URL(path, import.meta.url), "utf8");
const SPEC = read("../generators.md");
const sha256 = (text) => createHash("sha256").update(text).digest("hex");
const times = (count, make) => Array.from({ length: count }, (_, place) => make(place));
const commas = (list) => list.join(", ");
const spaces = (list) => list.join(" ");
const fill = (form, values) => form.replace(/\{(\w+)\}/g, (_, name) => values[name]);

function say(form, values) {
  ok(SPEC.includes(JSON.stringify(form)), `generators.md lacks ${JSON.stringify(form)}`);
  return fill(form, values);
}

const LISTS = Object.fromEntries(
  [...SPEC.matchAll(/^([A-Z]+) = (.*(?:\n +.*)*)/gm)].map(([, name, words]) => [name, words.split(/\s+/)]),
);
const { NAMES, THINGS, MONTHS, UNKNOWNS, LETTERS, EVENTS, FUNCTIONS, WORDS, COLOURS } = LISTS;
const ORDINALS = JSON.parse(SPEC.match(/`ORDINALS` is `(.*)`/)[1]);

function random(key, level) {
  let drawn = 0;
  const below = (bound) => Number(BigInt(`0x${sha256(`${key}/${drawn++}`)}`) % BigInt(bound));
  const sample = (list, count) => {
    const left = [...list];
    return times(count, () => left.splice(below(left.length), 1)[0]);
  };
  const byLevel = (...values) => {
    ok(SPEC.includes(`by_level(${commas(values)})`), `generators.md lacks by_level(${commas(values)})`);
    return values[level - 1];
  };
  return {
    level,
    byLevel,
    below,
    sample,
    between: (low, high) => low + below(high - low + 1),
    choice: (list) => list[below(list.length)],
    shuffled: (list) => sample(list, list.length),
  };
}

const GENERATORS = {
  arithmetic({ level, byLevel, below, between, choice }) {
    const form = choice(["What is {sum}?", "Calculate {sum}.", "Work out {sum}.", "Find the value of {sum}."]);
    let sum, answer;
    if (level <= 2) {
      const small = between(byLevel(1, 10), byLevel(9, 99));
      const other = between(1, byLevel(60, 99));
      const total = other + small;
      [sum, answer] =
        below(2) === 1
          ? [say("{other} + {small}", { other, small }), total]
          : [say("{total} - {small}", { total, small }), other];
    } else {
      const [a, b, c, d] = times(4, () => between(2, { 3: 12, 4: 40, 5: 99 }[level]));
      [sum, answer] = {
        3: ["{a} + {b} * {c}", a + b * c],
        4: ["({a} + {b}) * {c} - {d}", (a + b) * c - d],
        5: ["{a} * {b} - {c} * {d}", a * b - c * d],
      }[level];
      sum = say(sum, { a, b, c, d });
    }
    return { text: say(form, { sum }), answer };
  },

  equation({ level, byLevel, between, choice }) {
    const x = choice(UNKNOWNS);
    const answer = between(1, byLevel(20, 40, 20, 40, 99));
    const [a, b, c] = [between(2, 9), between(1, byLevel(9, 40, 40, 40, 40)), between(2, 9)];
    const [r, form] =
      level <= 2
        ? [answer + b, choice(["{x} + {b} = {r}", "{r} - {b} = {x}"])]
        : {
            3: [a * answer + b, "{a} * {x} + {b} = {r}"],
            4: [a * (answer + b) - c, "{a} * ({x} + {b}) - {c} = {r}"],
            5: [a * answer + b - c * a, "{s} * {x} + {b} = {c} * ({x} + {a}) + {r}"],
          }[level];
    const statement = say(form, { x, a, b, c, r, s: a + c });
    return { text: say("If {statement}, what is {x}?", { statement, x }), answer };
  },

  sequence({ level, byLevel, between, choice }) {
    const length = level <= 2 ? between(4, 6) : between(6, 8);
    const [start, other] = [between(1, byLevel(200, 99, 99, 99, 99)), between(1, 99)];
    const step = level === 1 ? choice([1, 2, 5, 10]) : between(3, 19);
    const change = between(1, 7);
    const terms = [];
    for (let p = 0; p <= length; p++) {
      if (level <= 2) terms.push(start + step * p);
      if (level === 3) terms.push(start + step * p + (change * p * (p - 1)) / 2);
      if (level === 4) terms.push(p % 2 === 0 ? start + step * (p >> 1) : other - change * (p >> 1));
      if (level === 5) terms.push([start, other][p] ?? terms[p - 1] + terms[p - 2] + change);
    }
    const answer = terms.pop();
    return { text: say("What number comes next: {list}?", { list: commas(terms) }), answer };
  },

  ranking({ level, byLevel, between, choice, sample }) {
    const pool = times(byLevel(50, 99, 99, 999, 999), (place) => place + 1);
    const numbers = sample(pool, byLevel(3, 5, 6, 9, 13));
    const rank = level <= 2 ? 0 : between(level - 2, 2 * level - 5);
    const extreme = choice(["largest", "smallest"]);
    const values = { extreme, ordinal: ORDINALS[rank], list: commas(numbers) };
    const answer = numbers.sort((a, b) => (extreme === "largest" ? b - a : a - b))[rank];
    return { text: say("Which is the {ordinal}{extreme} of these numbers: {list}?", values), answer };
  },

  story({ level, byLevel, below, between, choice, sample }) {
    const [owner, ...others] = sample(NAMES, 4);
    const [thing, decoy] = sample(THINGS, 2).map((word) => word + (["box", "brush"].includes(word) ? "es" : "s"));
    let held = between(3, 10 * level + 5);
    const lines = [say("{owner} has {held} {thing}.", { owner, held, thing })];
    times(byLevel(1, 2, 3, 5, 7), () => {
      const [other, amount] = [choice(others), between(2, 3 * level + 2)];
      if (level >= 3 && below(3) === 0) {
        lines.push(say("{other} gives {owner} {gift} {decoy}.", { other, owner, gift: between(2, 20), decoy }));
      }
      const loses = amount < held && below(2) === 1;
      held += loses ? -amount : amount;
      const form = loses ? "{owner} loses {amount} {thing}." : "{owner} finds {amount} more {thing}.";
      lines.push(say(form, { owner, amount, thing }));
    });
    lines.push(say("How many {thing} does {owner} have now?", { thing, owner }));
    return { text: spaces(lines), answer: held };
  },

  variables({ level, byLevel, between, choice, shuffled }) {
    const [free, lines] = [shuffled(LETTERS), []];
    const ends = times(byLevel(2, 3, 2, 3, 3), () => {
      let [name, value] = [free.pop(), between(1, 50)];
      lines.push(say("{name} = {value}", { name, value }));
      times(byLevel(1, 2, 2, 3, 5), () => {
        const [source, added] = [name, level <= 2 ? 0 : between(1, 9)];
        [name, value] = [free.pop(), value + added];
        lines.push(say(level <= 2 ? "{name} = {source}" : "{name} = {source} + {added}", { name, source, added }));
      });
      return [name, value];
    });
    const [name, answer] = choice(ends);
    const list = commas(level === 1 ? lines : shuffled(lines));
    return { text: say("Let {list}. What is {name}?", { list, name }), answer };
  },

  ordering({ level, byLevel, below, between, choice, sample, shuffled }) {
    const people = sample(NAMES, byLevel(3, 4, 5, 7, 10));
    const scales = [...SPEC.matchAll(/"(\w+er \w+er \w+est \w+est)"/g)];
    const [more, less, most, least] = choice(scales)[1].split(" ");
    const facts = times(people.length - 1, (place) => {
      const form = level >= 2 && below(2) === 1 ? "{low} is {less} than {high}." : "{high} is {more} than {low}.";
      return say(form, { high: people[place], low: people[place + 1], more, less });
    });
    const rank = level <= 2 ? 0 : between(1, level - 2);
    const [extreme, answer] = below(2) === 0 ? [most, people[rank]] : [least, people.at(-1 - rank)];
    const values = { list: spaces(shuffled(facts)), ordinal: ORDINALS[rank], extreme };
    return { text: say("{list} Who is the {ordinal}{extreme}?", values), answer };
  },

  swaps({ byLevel, choice, sample }) {
    const count = byLevel(3, 3, 4, 6, 8);
    const [people, things] = [sample(NAMES, count), sample(THINGS, count)];
    const holds = Object.fromEntries(people.map((person, place) => [person, things[place]]));
    const lines = people.map((person) => say("{person} has the {thing}.", { person, thing: holds[person] }));
    times(byLevel(1, 2, 3, 6, 10), () => {
      const [one, other] = sample(people, 2);
      [holds[one], holds[other]] = [holds[other], holds[one]];
      lines.push(say("Then {one} and {other} swap.", { one, other }));
    });
    const answer = choice(people);
    return { text: spaces([...lines, say("Who has the {thing} now?", { thing: holds[answer] })]), answer };
  },

  counting({ level, between, choice, sample, shuffled }) {
    if (level === 1) {
      const answer = between(2, 10);
      return { text: say("How many words are in this list: {list}?", { list: commas(sample(THINGS, answer)) }), answer };
    }
    const [target, ...decoys] = sample(THINGS, level + 1);
    const answer = between(1, { 2: 9, 3: 10, 4: 14, 5: 20 }[level]);
    const noise = times(between(level - 1, level * level), () => choice(decoys));
    const list = commas(shuffled([...times(answer, () => target), ...noise]));
    return { text: say('How many times is "{target}" in this list: {list}?', { target, list }), answer };
  },

  calendar({ level, byLevel, below, between, choice }) {
    let [name, m, event] = [choice(NAMES), below(12), choice(EVENTS)];
    const lines = [say("{name}'s {event} was planned for {month}.", { name, event, month: MONTHS[m] })];
    times(byLevel(1, 1, 2, 3, 5), (move) => {
      const distance = between(1, byLevel(2, 6, 6, 11, 30));
      const direction = level === 1 ? "later" : choice(["later", "earlier"]);
      m += direction === "later" ? distance : -distance;
      const span = say(distance === 1 ? "one month" : "{distance} months", { distance });
      const form = move === 0 ? "It was moved {span} {direction}." : "Then it was moved {span} {direction}.";
      lines.push(say(form, { span, direction }));
    });
    return { text: spaces([...lines, say("In which month is it now?")]), answer: MONTHS[((m % 12) + 12) % 12] };
  },

  "code-numbers": (dice, task) => code(dice, task, () => dice.between(-20, 60)),
  "code-lists": (dice, task) => code(dice, task, () => times(dice.between(3, 12), () => dice.between(-9, 20))),
  "code-strings": (dice, task) => code(dice, task, () => spaces(dice.sample(WORDS, dice.between(2, 5)))),

  "guess-number"({ level, byLevel, below, between }) {
    const [size, guesses, low] = [byLevel(7, 15, 31), level + 2, between(1, 20)];
    const secret = low + below(size);
    const form = "I am thinking of a number from {low} to {high}. You have {guesses} guesses. Guess a number.";
    const play = (action, turn) => {
      const numbers = action.match(/[0-9]{1,9}/g) ?? [];
      const [guess, done] = [Number(numbers[0]), turn + 1 === guesses];
      if (numbers.length !== 1) return [say("Say one number."), 0, done];
      if (guess === secret) return [say("Right."), 1, true];
      return [say(secret > guess ? "It is higher than {guess}." : "It is lower than {guess}.", { guess }), 0, done];
    };
    return { text: say(form, { low, high: low + size - 1, guesses }), answer: "", play };
  },

  "open-boxes"({ level, sample }, task, seed) {
    const boxes = times(level + 1, () => sample(COLOURS, 2));
    const forms = ["Open the {right} box, not the {wrong} one.", "The {wrong} box is empty, so try the {right} one."];
    const notes = boxes.map(([right, wrong], turn) =>
      say('A note says: "{form}"', { form: say(random(`${task}/${seed}/${turn}`).choice(forms), { right, wrong }) }),
    );
    const play = (action, turn) => {
      const named = new Set((action.toLowerCase().match(/[a-z]+/g) ?? []).filter((word) => COLOURS.includes(word)));
      if (named.size !== 1 || !named.has(boxes[turn][0])) return [say("That is not the box."), 0, true];
      return turn < level ? [notes[turn + 1], 0, false] : [say("You found the coin."), 1, true];
    };
    const form = "Follow the notes to find the coin. To open a box, say its colour. {first}";
    return { text: say(form, { first: notes[0] }), answer: "", play };
  },
};

function code({ level, between, choice, sample }, task, input) {
  const rows = SPEC.split("\n").filter((line) => line.startsWith(`| \`${task}\` |`));
  const [[takes, names], ...table] = rows.map((row) => row.replaceAll("`", "").slice(0, -2).split(" | ").slice(1));
  const those = (kind) => table.filter((row) => row[0] === kind);
  const [name, v] = [choice(FUNCTIONS), choice(names.split(" "))];
  const chosen = sample(those("step"), level);
  chosen.push(choice([chosen.pop(), ...those("ending")]));
  const steps = chosen.map(([, words, expression]) => {
    const k = between(2, 9);
    return { v, words: fill(words, { k }), expression: fill(expression, { v, k }) };
  });
  const words = steps.map((step) => step.words).join(say(", then "));
  const form = "Write a Python function `{name}({v})` that takes {takes}, {words}, and returns the result.";
  const body = steps.map((step, place) =>
    say(place + 1 < level ? "    {v} = {expression}\n" : "    return {expression}", step),
  );
  const answer = say("def {name}({v}):\n", { name, v }) + body.join("");
  return { text: say(form, { name, v, takes, words }), answer, inputs: times(12, input) };
}

function question({ task, version, level, seed }) {
  const made = GENERATORS[task](random(`${task}/${version}/${level}/${BigInt(seed)}`, level), task, seed);
  const hash = sha256(made.play ? `${made.text}\0${level}/${seed}` : made.text).slice(0, 32);
  return { ...made, answer: String(made.answer), hash, held_out: BigInt(`0x${hash}`) % 10n === 0n };
}

function score({ format, thinking, truth, text, finished }) {
  if (!finished || (thinking && !text.includes("</think>"))) return 0;
  const parts = text.split("</think>");
  text = parts.at(-1).split("<think>")[0];
  if (parts.length > 1) text = text.trimStart();
  if (format === "reasoning") {
    if (text.split("<answer>").length !== 2 || text.split("</answer>").length !== 2) return 0;
    text = text.match(/<answer>(.*)<\/answer>[ \t\r\n]*$/s)?.[1] ?? "";
  } else if (format !== "free" && text.slice(0, -1).includes("\n")) return 0;
  const trimmed = (answer) => answer.replace(/^[ \t\r\n]+|[ \t\r\n]+$/g, "").replace(/\.$/, "").toLowerCase();
  return Number(trimmed(text) === trimmed(truth));
}

const vectors = (name) => JSON.parse(read(`${name}.json`));
const questions = [...vectors("questions"), ...vectors("seeds")];
for (const { task, version, level, seed, first_200, plays, ...expected } of questions) {
  const made = question({ task, version, level, seed });
  for (const key in expected) deepStrictEqual(made[key], expected[key], `${key} of ${task}/${level}/${seed}`);
  if (first_200) {
    const many = times(200, (seed) => question({ task, version, level, seed }));
    deepStrictEqual(sha256(many.map((one) => `${one.text}\n${one.answer}\n`).join("")), first_200, `${task}/${level}`);
  }
  for (const turns of plays ?? []) {
    turns.forEach(({ action, reply, reward, done }, turn) => deepStrictEqual(made.play(action, turn), [reply, reward, done]));
  }
}
const scores = vectors("scoring");
for (const one of scores) deepStrictEqual(score(one), one.reward, JSON.stringify(one));
console.log(`${questions.length} questions and ${scores.length} scores agree`);
