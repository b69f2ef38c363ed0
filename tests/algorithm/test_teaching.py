"""Demonstrations: who asks for them, who makes them, and what a node does with them."""

from collections import Counter
from dataclasses import replace
from statistics import fmean

import pytest

from swarmnode.algorithm.ability import Ability
from swarmnode.algorithm.algorithm import AlgorithmState
from swarmnode.algorithm.rehearsal import CAPACITY, Rehearsal
from swarmnode.envs.dice import Dice
from swarmnode.envs.starter import STARTER_TASKS
from swarmnode.envs.starter.worked_solutions import worked_solution
from swarmnode.envs.taskset import TaskSet
from swarmnode.inference.rollout import rollout
from swarmnode.inference.scripted import RecordingTaskSet, ScriptedSampler
from swarmnode.protocol.messages import MAX_STATUS_ENTRIES
from swarmnode.protocol.skills import Skill, leads
from swarmnode.storage.files import read_as
from swarmnode.storage.home import Home
from swarmnode.storage.saved_config import Profile
from swarmnode.swarm.verification import verify
from swarmnode.types import Demonstration, Trainer
from tests.support.episodes import one_round, save_state
from tests.support.lab import LOOPBACK
from tests.support.models import PUPIL_TASKS, load_policy
from tests.support.processes import run, succeed
from tests.support.simulations import play
from tests.support.swarms import STARTER, ListedSwarm, success_for
from tests.trainer.test_exactness import record_steps


def by_group(tmp_path, nodes, rounds=12):
    text = "model = 'scripted'\ntasks = 'story:1, swaps:1'\n"
    text += f"rounds = {rounds}\nnodes = [{nodes}]"
    lines, result = play(tmp_path, text)
    assert not result["distrusted"] and result["rejected"].keys() <= {"duplicate", "over_share"}
    groups = {}
    for line in lines:
        groups.setdefault(line["node"].partition("-")[0], []).append(line)
    return groups


def total(lines, key):
    return sum(line[key] for line in lines)


def test_an_always_right_teacher_teaches_what_a_failing_node_asks_for(tmp_path):
    groups = by_group(tmp_path, "{name='teacher', skill=1}, {name='student', skill=0, tasks='swaps'}", 18)
    student, teacher = groups["student"][-12:], groups["teacher"]
    assert {line["demonstrations_used"] for line in student} == {12}
    assert {task for line in student for task in line["origin_tasks"]} == {"swaps"}
    assert total(student, "groups_local") == 2 * 4  # it samples one round in six
    assert total(teacher, "demonstrations_used") == 0 and {line["groups_local"] for line in teacher[2:]} == {
        4
    }


def test_a_strong_node_imitates_no_weaker_one_and_the_weakest_learn_from_both(tmp_path):
    groups = by_group(
        tmp_path, "{name='strong', skill=0.7}, {name='middle', skill=0.5}, {name='weak', skill=0}"
    )
    assert total(groups["strong"], "demonstrations_used") == total(groups["weak"], "demonstrations_made") == 0
    assert (
        total(groups["middle"], "demonstrations_made") and total(groups["weak"], "demonstrations_used") > 50
    )


def test_a_node_that_has_a_skill_leaves_out_the_groups_of_peers_that_are_failing_at_it(tmp_path):
    strong = "{name='default', skill=0.95}, {name='groups', skill=0.95, recipe='groups'}"
    groups = by_group(tmp_path, f"{strong}, {{name='weak', skill=0.2}}")
    origins = {
        name: {origin for line in lines[3:] for origin in line["origins"]} for name, lines in groups.items()
    }
    assert origins["default"] == {"groups-1"} and "weak-1" in origins["groups"]


@pytest.mark.parametrize(
    ("rate", "other", "expected"),
    [
        (1, 0.75, True),
        (0.25, 0, True),
        (0.8, 0.5, True),
        (0.7, 0.2, True),
        (0.7, 0.3, False),
        (1, 0.8, False),
    ],
)
def test_a_node_that_is_still_failing_needs_a_longer_lead_to_teach(rate, other, expected):
    assert leads(rate, other) is expected


def a_round_of_story_lessons(tasks, swarm, state, number=0, **settings):
    """The node gets `story` right, and nothing else."""

    class Learned(ScriptedSampler):
        def sample(self, prompts, *rest):
            known = (tasks.asked[one.messages[-1].content].task == "story" for one in prompts)
            pairs = zip(known, prompts, strict=True)
            return [ScriptedSampler(tasks, skill).sample([one], *rest)[0] for skill, one in pairs]

    for question in tasks.draw(Dice(number), 12, {Skill("story", 1): 1}):
        swarm.add(replace(verify(success_for(question), tasks).group, origin="teacher"))
    return one_round(Learned(tasks, 0), Trainer(), swarm, tasks, number, state, **settings)


def test_among_many_tasks_a_node_soon_sees_that_it_has_learned_the_one_it_is_taught():
    tasks, swarm = RecordingTaskSet(STARTER, ["starter:1"]), ListedSwarm(1)
    state = AlgorithmState(Ability(dict.fromkeys(tasks.skills(), (0.0, 5.0))))
    for number in range(15):
        a_round_of_story_lessons(tasks, swarm, state, number)
    assert set(tasks.skills()) - swarm.demand().requests.keys() == {Skill("story", 1)}


@pytest.mark.parametrize(("rate", "share"), [(0.1, 1 / 6), (0.5, 1 / 6), (0.9, 0.729)])
def test_a_taught_node_samples_little_until_it_is_nearly_always_right(rate, share):
    tasks = RecordingTaskSet(STARTER, ["starter:1"])
    state = AlgorithmState(Ability(dict.fromkeys(tasks.skills(), (100 * rate, 100.0))))
    assert not a_round_of_story_lessons(tasks, ListedSwarm(1), state).groups_local
    assert state.credit == pytest.approx(share)


def test_questions_on_the_taught_task_do_not_flatter_the_reward():
    tasks, state = RecordingTaskSet(STARTER, ["starter:1"]), AlgorithmState(credit=1)
    metrics = a_round_of_story_lessons(tasks, ListedSwarm(1), state, local=200, group_size=2)
    assert metrics.groups_local == 200 and metrics.reward_by_task["story"] == 1
    assert metrics.reward_local == pytest.approx(1 / 10, abs=0.07)


@pytest.mark.parametrize("recipe", ["groups", "sapo"])
def test_nobody_samples_for_a_node_whose_recipe_takes_none(tmp_path, recipe):
    groups = by_group(
        tmp_path, f"{{name='teacher', skill=1}}, {{name='student', skill=0, recipe='{recipe}'}}"
    )
    assert total(groups["teacher"], "demonstrations_made") == 0


def test_a_contributor_that_is_always_right_pays_for_one_episode_a_question():
    class Counting(ScriptedSampler):
        def sample(self, prompts, count, *rest):
            asked.append((len(prompts), count))
            return super().sample(prompts, count, *rest)

    tasks, swarm, state, asked = RecordingTaskSet(STARTER), ListedSwarm(1), AlgorithmState(), []
    swarm.requests_by_peer = {"student": {Skill("story", 3): 0.0, Skill("unknown", 1): 0.0}}
    for number in range(3):
        one_round(Counting(tasks, 1), Trainer(), swarm, tasks, number, state, role="contribute")
    assert asked == [(4, 8), *[(12, 1)] * 3]  # the first round shows that it is always right
    shown = [group for group in swarm.shared if isinstance(group, Demonstration)]
    assert len(shown) >= 36 and {(one.question.skill, one.success_rate) for one in shown} == {
        (Skill("story", 3), 1)
    }


def test_a_model_learns_from_demonstrations_in_steps_of_four_and_then_stops_asking(pupil):
    tasks, state = TaskSet(STARTER, [PUPIL_TASKS]), AlgorithmState()
    policy, swarm, rounds = load_policy(pupil), ListedSwarm(1), []
    steps = record_steps(policy)
    for number in range(40):
        if swarm.demand().requests:
            for question in tasks.draw(Dice("teacher", number), 12):
                swarm.add(replace(verify(success_for(question), tasks).group, origin="teacher"))
        rounds.append(
            one_round(policy.sampler, policy.trainer, swarm, tasks, number, state, learning_rate=2e-3)
        )
        if number == 1:
            assert (len(steps), rounds[1].groups_local, rounds[1].demonstrations_used) == (1 + 3, 0, 12)
    assert fmean(one.reward_local for one in rounds[-5:]) > 0.75 > 0.4 > rounds[0].reward_local
    assert not swarm.demand().requests and rounds[-1].demonstrations_used == 0 and rounds[-1].entropy > 0


def test_a_skill_with_few_tries_is_judged_by_its_task_and_requests_fit_a_status_record():
    ability = Ability({Skill("story", 1): (9.0, 10.0), Skill("swaps", 1): (0.0, 10.0)})
    assert (
        ability.rate(Skill("story", 2))
        > 0.8
        > ability.rate(Skill("calendar", 1))
        == 0.45
        > 0.1
        > ability.rate(Skill("swaps", 2))
    )
    assert ability.proven_rate(Skill("story", 1)) > 0.8 and ability.proven_rate(Skill("story", 2)) == 0
    assert Ability({Skill("story", 1): (1.0, 1.0)}).proven_rate(Skill("story", 1)) == 0
    failing = ability.failing(TaskSet(STARTER))
    assert (
        len(failing) == MAX_STATUS_ENTRIES
        and Skill("swaps", 1) in failing
        and Skill("story", 1) not in failing
    )


@pytest.mark.parametrize("task", STARTER_TASKS.values(), ids=STARTER_TASKS)
def test_worked_solutions_arrive_at_the_answer(task):
    for question in (task.question(level, seed) for level in task.levels for seed in range(100)):
        assert worked_solution(question).endswith(f" {question.answer}. "), question


def test_real_processes_pass_demonstrations_on_and_the_organiser_vouches_for_their_teacher(lab):
    flags = "--tasks", "story:3", "--answer-format", "reasoning", "--listen", LOOPBACK
    invite, boss = lab.create("seed", *flags), ("--home", lab.folder / "seed")
    lab.command("seed", "seed")
    lab.light_node("teacher", invite, skill=1)
    lab.light_node("student", invite, skill=0)
    teacher = lab.status("teacher")["peer_id"]
    assert f"Teachers: {teacher}" in succeed("update", *boss, "--teacher", teacher)
    lab.wait(lambda: total(lab.metrics("student"), "demonstrations_used") > 24, "teacher", "student")
    lab.wait(lambda: lab.status("seed")["groups_received"], "seed")  # gossip may reach it after the student
    assert not lab.status("student")["banned"]
    assert "Teachers: nobody" in succeed("update", *boss, "--remove-teacher", teacher)


def test_the_teach_command_gives_a_failing_member_worked_steps_and_obeys_pause_and_stop(lab):
    lab.light_node("student", "starter-reasoning", skill=0, tasks=["story:3"])
    lab.wait(lambda: lab.status("student")["addresses"], "student")
    peer, home = lab.status("student")["addresses"][0], ("--home", lab.folder / "teacher")
    lab.command("teacher", "teach", "starter-reasoning", "--peer", peer, "--listen", LOOPBACK)
    lab.wait(lambda: total(lab.metrics("student"), "demonstrations_used") > 24, "teacher", "student")
    assert lab.status("teacher")["model"] == "scripted" and not lab.status("student")["banned"]
    succeed("pause", *home)
    assert lab.status("teacher")["state"] == "paused"
    succeed("stop", *home)
    assert lab.processes["teacher"].wait(30) == 0


def test_the_teach_command_refuses_tasks_that_it_cannot_solve_and_a_models_home(lab):
    (sums := lab.folder / "sums.csv").write_text(
        "question,answer\n" + "".join(f"{n} + 1?,{n + 1}\n" for n in range(50))
    )
    lab.create("own", "--tasks", sums, "--listen", LOOPBACK)
    assert (
        "none of the starter tasks"
        in run("teach", "--home", lab.folder / "own", "--no-local-discovery").stderr
    )
    (home := Home(lab.folder / "trained")).make()
    home.save_profile(Profile("some/model", "main", "lora", 16, "starter", (), None))
    assert "belongs to some/model" in run("teach", "--home", home.path).stderr


def test_a_given_external_limits_groups_and_demonstrations_together(tmp_path):
    students = "{name='none', skill=0, external=0}, {name='five', skill=0, external=5}"
    groups = by_group(tmp_path, f"{{name='teacher', skill=1}}, {{name='mate'}}, {students}")
    assert total(groups["none"], "groups_external") == 0 < total(groups["five"], "demonstrations_used")
    assert max(line["groups_external"] for line in groups["five"]) == 5


def test_a_node_tries_what_it_has_never_drawn_and_rehearses_it_even_once_it_has_forgotten(tmp_path):
    class Recording(Trainer):
        def update(self, taken):
            for step in taken[1:]:
                steps.append([(one.origin, one.episode.question.task) for (one,) in step.groups])
            return super().update(taken)

    tasks, swarm, steps = RecordingTaskSet(STARTER, ["story:1", "swaps:1"]), ListedSwarm(1), []
    swarm.requests_by_peer = {"student": {Skill("story", 1): 0.0}}
    state = AlgorithmState(Ability({Skill("swaps", 1): (0.0, 10.0)}))
    rounds = []
    for number, skill in enumerate([1, *[0] * 8, 1]):
        for question in TaskSet(STARTER, ["swaps:1"]).draw(Dice(number), 12):
            swarm.add(replace(verify(success_for(question), tasks).group, origin="teacher"))
        rounds.append(one_round(ScriptedSampler(tasks, skill), Recording(), swarm, tasks, number, state))
        save_state(tmp_path / "state.json", state)
        saved, state = state, read_as(AlgorithmState, tmp_path / "state.json")
        assert state == saved
    first = rounds[0]
    assert (first.groups_local, first.demonstrations_made, first.demonstrations_used) == (0, 12, 12)
    assert steps == [[("teacher", "swaps")] * 4 + [(None, "story")] * 2] * 3 * 10
    assert rounds[-1].demonstrations_made >= 12  # it noticed that the skill was back


def test_rehearsal_keeps_only_what_a_node_does_well_and_gives_way_to_a_better_teacher():
    tasks, rehearsal = RecordingTaskSet(STARTER, ["story:1", "swaps:1"]), Rehearsal()

    def observe(skill, count, rate, teachable=()):
        questions = tasks.draw(Dice(skill, rate), count, {skill: 1})
        groups = rollout(ScriptedSampler(tasks, 1), tasks, questions, 2, None, 0)
        rehearsal.observe(groups, tasks, Ability({skill: (100 * rate, 100)}), teachable)
        return Counter(one.question.task for one in rehearsal.kept)

    assert not observe(Skill("swaps", 1), 5, 0.4)
    assert observe(Skill("swaps", 1), 5, 0.4, [Skill("swaps", 1)]) == {"swaps": 5}
    assert observe(Skill("story", 1), 2 * CAPACITY, 0.9) == {"swaps": 5, "story": CAPACITY - 5}
    kept = list(rehearsal.kept)
    assert observe(Skill("story", 1), 5, 0.7) and rehearsal.kept == kept

    def drawn(*beside):
        return sorted(one.question.task for one in rehearsal.draw(2, beside, Dice(0)))

    assert drawn() == drawn(replace(kept[-1], success_rate=0.8)) == ["story", "swaps"]
    assert drawn(replace(kept[-1], success_rate=1)) == ["swaps", "swaps"]
    rehearsal.observe([], TaskSet(STARTER.model_copy(update={"answer_format": "bare"})), Ability(), ())
    assert not rehearsal.kept  # they were scored under other rules


def test_retries_rescue_failed_groups_and_leave_the_reward_as_it_was(tmp_path):
    recipe = tmp_path / "retrying.py"
    recipe.write_text("from swarmnode.recipes import Recipe\nrecipe = Recipe(retries=32)")
    tasks, swarms = RecordingTaskSet(STARTER, ["story:1"]), [ListedSwarm(1), ListedSwarm(1)]
    plain, retried = (
        one_round(ScriptedSampler(tasks, 0.05), Trainer(), swarm, tasks, local=16, recipe=name)
        for swarm, name in zip(swarms, ("groups", str(recipe)), strict=True)
    )
    assert retried.reward_local == plain.reward_local and retried.groups_flat < plain.groups_flat - 4
    assert {len(group.episodes) for group in swarms[1].shared} == {8}


def test_a_curriculum_draws_mastered_levels_less_but_drops_none():
    tasks, ability = (
        TaskSet(STARTER, ["story"]),
        Ability({Skill("story", 1): (99.0, 99.0), Skill("story", 2): (0.0, 99.0)}),
    )
    plain, adapted = (
        [question.level for question in tasks.draw(Dice(0), 400, skills)].count(1)
        for skills in (None, ability.curriculum(tasks))
    )
    assert 0 < adapted < plain / 2
