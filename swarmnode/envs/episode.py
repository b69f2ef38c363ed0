"""Steps an environment through one episode. Sampling and verification both use this."""

from collections import defaultdict
from dataclasses import replace

from swarmnode.protocol.messages import MAX_TURNS
from swarmnode.types import Episode, Prompt, Question, QuestionEnv, Turn


class EpisodeRunner:
    def __init__(self, question: Question, env: QuestionEnv) -> None:
        self.over = False
        self._question, self._env, self._prompt = question, env, env.reset(question.seed)
        self._turns: tuple[Turn, ...] = ()
        self._rewards = defaultdict[str, float](float)
        self._done = False

    def next_prompt(self) -> Prompt:
        return replace(self._prompt, turns=self._turns)

    def begin_scoring(self, turn: Turn) -> bool:
        """Asks a judge, if any, to start scoring this turn. Returns whether `step` would wait for it."""
        begin = getattr(self._env, "begin_scoring", None)
        return bool(begin and turn.finished and begin(turn.text))

    def step(self, turn: Turn) -> None:
        """Plays the model's turn. A turn that was cut off ends the episode. Raises Unscorable."""
        if turn.finished or getattr(self._env, "scores_unfinished", False):
            rewards, observation, done = self._env.step(turn.text)
            self._done = done and turn.finished
            turn = replace(turn, observation=observation)
            for name, reward in rewards.items():
                self._rewards[name] += reward
        self._turns += (turn,)
        self.over = self._done or not turn.finished or len(self._turns) == MAX_TURNS

    def episode(self, policy_version: int | None = None) -> Episode:
        rewards = dict(self._rewards)
        return Episode(self._question, self._prompt, self._turns, rewards, not self._done, policy_version)
