"""One node on several devices, with CPU processes in the place of cards."""

import signal
from dataclasses import replace
from itertools import chain
from statistics import fmean

import pytest
import torch
from safetensors.torch import load_file

from swarmnode.algorithm.algorithm import AlgorithmState
from swarmnode.algorithm.loading import LoadedRecipe
from swarmnode.config.settings import Settings
from swarmnode.errors import StepFailed, SwarmnodeError
from swarmnode.inference.scripted import RecordingTaskSet, ScriptedSampler
from swarmnode.model.planning.hardware import Hardware
from swarmnode.model.planning.plan import SUGGESTIONS
from swarmnode.model.planning.shape import Shape
from swarmnode.model.planning.workload import Workload
from swarmnode.model.source import ModelSource
from swarmnode.node.devices.layout import choose_layout, devices_of
from swarmnode.node.devices.policy import parallel_policy
from swarmnode.node.lookahead import Lookahead
from swarmnode.storage.checkpoints import WEIGHTS
from swarmnode.types import TrainStep, WeightedEpisode
from tests.support.episodes import algorithm_for, learn
from tests.support.models import PUPIL_TASKS, load_policy
from tests.support.processes import is_gone, read_metrics, run, wait_for
from tests.support.swarms import STARTER, ListedSwarm
from tests.trainer.test_exactness import GROUPS, PROMPTS

CARDS = [f"cuda:{card}" for card in range(4)]


@pytest.mark.parametrize("layout", [{"shard": True}, {"role": "learn"}, {}], ids=str)
@pytest.mark.slow
def test_two_processes_train_and_sample_as_one_does(tiny_model, tmp_path, layout):
    folder, flags = tiny_model("llama"), {"learning_rate": 0.01, "kl": 0.1, "updates": 2, "recipe": "sapo"}
    alone, settings = load_policy(folder, **flags), Settings(dtype="float32", **flags, **layout)
    with parallel_policy(
        ["cpu"] * 2, ModelSource("tiny", None, folder), settings, Workload(16), 0, print
    ) as two:
        for groups in (GROUPS, GROUPS[:1]):  # the second leaves a trainer with nothing to do
            ours, theirs = learn(two, groups, learning_rate=0.01), learn(alone, groups)
            assert (ours.trained, ours.tokens) == (theirs.trained, theirs.tokens)
            assert (ours.loss, ours.grad_norm, ours.kl) == pytest.approx(
                (theirs.loss, theirs.grad_norm, theirs.kl), abs=1e-3
            )
        with pytest.raises(StepFailed, match="the loss is"):
            broken = WeightedEpisode(GROUPS[0].episodes[0], torch.nan)
            two.trainer.update([TrainStep([[broken]], LoadedRecipe(settings).loss, 0.01)])
        two.trainer.save(tmp_path)
        for name, value in load_file(tmp_path / WEIGHTS).items():
            assert (value - alone.model.trainable[name]).abs().mean() < 1e-4
        alone.trainer.load(tmp_path)
        ours, theirs = (one.sampler.sample(PROMPTS, 3, 8, seed=5) for one in (two, alone))
        assert two.sampler.version == 2 and two.sampler.is_apart == (not layout)
        for one, other in zip(chain(*ours), chain(*theirs), strict=True):
            assert one.tokens == other.tokens and one.logprobs == pytest.approx(other.logprobs, abs=1e-3)


def test_a_node_learns_while_it_samples_ahead_and_outlives_no_sampler(start_node, pupil):
    node = start_node(
        "node", "--model", pupil, "--tasks", PUPIL_TASKS, "--learning-rate", 0.002, "--device", "cpu,cpu"
    )
    node.wait_for(lambda: len(read_metrics(node.home)) >= 60)
    rewards = [line["reward_local"] for line in read_metrics(node.home)]
    assert fmean(rewards[-15:]) > fmean(rewards[:15]) + 0.1
    assert (
        max(line["sampler_gap"] or 0 for line in read_metrics(node.home)) > 1e-3
    )  # its groups are a step old
    children = node.children()
    _, sampler = sorted(
        (one for one in children if "devices.worker" in " ".join(one.cmdline())), key=lambda one: one.pid
    )
    sampler.send_signal(signal.SIGKILL)
    assert (
        node.process.wait(60) == 1
        and "The process on cpu ended" in node.output()
        and "Traceback" not in node.output()
    )
    wait_for(lambda: all(map(is_gone, children)))
    rounds = len(read_metrics(node.home))
    resumed = run("join", "--home", node.home, "--device", "cpu", "--rounds", rounds + 1)
    assert f"Resuming after round {rounds}." in resumed.stdout + resumed.stderr and resumed.returncode == 0


@pytest.mark.parametrize(
    ("version", "tasks", "kept"), [(4, "old", True), (5, "old", False), (4, "new", False)]
)
def test_groups_sampled_ahead_are_one_version_old_at_most(version, tasks, kept):
    task_sets = {"old": RecordingTaskSet(STARTER), "new": RecordingTaskSet(STARTER)}
    before, after = (algorithm_for(ListedSwarm(1), task_sets[name]) for name in ("old", tasks))
    lookahead = Lookahead(lambda: None)
    lookahead.start(before, ScriptedSampler(task_sets["old"], 1), 3)
    attempts = lookahead.take(after, version)
    assert (attempts and len(attempts.groups), after.state.ability.mean_rate()) == (
        (4, 1) if kept else (None, 0)
    )
    assert before.state == AlgorithmState() and lookahead.take(after, version) is None


@pytest.mark.parametrize(
    ("scale", "flags", "trainers", "samplers", "sharded"),
    [
        (1, {}, CARDS[:2], CARDS[2:], False),
        (1, {"role": "contribute"}, CARDS[:1], CARDS, False),
        (10, {}, CARDS, [], True),
        (10, {"sampler": "vllm"}, CARDS[:2], CARDS[2:], True),
    ],
)
def test_a_model_is_sharded_when_it_fits_no_card(scale, flags, trainers, samplers, sharded, monkeypatch):
    monkeypatch.setattr("swarmnode.config.models.vllm_is_installed", lambda: True)
    small, card = SUGGESTIONS["Qwen/Qwen2.5-1.5B-Instruct"], Hardware("cuda", True, 24 * 10**9, 4)
    shape, settings = (
        replace(small, parameters=scale * small.parameters),
        Settings(device=",".join(CARDS), **flags),
    )
    layout = choose_layout("big", shape, devices_of(settings.device), card, settings, Workload(256))
    assert (layout.trainers, layout.samplers, layout.plan.sharded) == (trainers, samplers, sharded)
    with pytest.raises(SwarmnodeError, match="needs at least"):
        choose_layout("big", replace(shape, parameters=10**11), CARDS, card, settings, Workload(256))


def test_two_cards_run_in_four_bits_what_one_does_unless_that_is_ruled_out():
    pytest.importorskip("bitsandbytes")
    shape = Shape(7_248_023_552, 2_621_440, 32, 4096, 14336, 32, 1024, 32768, 6_979_321_856)  # Mistral-7B

    def plan(memory, **flags):
        card = Hardware("cuda", True, memory, 4)
        return choose_layout(
            "7B", shape, CARDS[:2], card, Settings(device="all", **flags), Workload(256)
        ).plan

    assert plan(10 * 10**9).bits == 4 and not plan(10 * 10**9).sharded
    assert plan(16 * 10**9, quantize="none").sharded


@pytest.mark.parametrize("devices", ["cuda:0,cuda:0", "cpu,cuda:1", "cuda:0,", "cuda,cuda"])
def test_a_bad_list_of_devices_is_refused(devices):
    with pytest.raises(ValueError, match=r"each card once|choose auto"):
        Settings(device=devices)
