"""A chat with a trained model, and optionally the same chat with its base model."""

import re
from collections.abc import Callable

from swarmnode.config.settings import Settings
from swarmnode.envs.rewards.formats import format_of
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.weights import Weights
from swarmnode.model.planning.workload import Workload
from swarmnode.types import Message, Prompt, Question

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a stranger's adapter must not drive the terminal
_PLANNED_HISTORY = 512  # tokens; the cache grows for a longer conversation


class Chat:
    def __init__(
        self, weights: Weights, settings: Settings, max_new_tokens: int, temperature: float, as_task: bool
    ) -> None:
        """With `as_task`, each message stands alone and is asked as the swarm's questions are."""
        if as_task and not weights.manifest:
            raise SwarmnodeError("--as-task needs a home that is in the swarm. Give it as --home.")
        policy = weights.load_base(settings, Workload(max_new_tokens, _PLANNED_HISTORY, group_size=1))
        from swarmnode.trainer.replies import Replier  # only now, as `load_base` announces torch's import

        policy.trainer.mark_start()
        self.name, self.round = weights.source.name, weights.apply(policy)
        self._replier = Replier(policy, max_new_tokens, temperature)
        self._format, self._as_task = format_of(weights.manifest) if weights.manifest else None, as_task
        self.reset()

    def reset(self) -> None:
        system = self._format.system_prompt if self._format else None
        start: tuple[Message, ...] = (Message("system", system),) if system else ()
        self._histories = {False: start, True: start}  # by `is_base`

    def say(self, text: str, is_base: bool, write: Callable[[str], None]) -> bool:
        """Sends `text` and streams the reply to `write`. Returns False if the reply was cut off."""
        prompt = Prompt((*self._histories[is_base], Message("user", text)))
        if self._as_task and self._format:
            prompt = self._format.prompt(Question("", 0, 0, 0, text, ""))
        write(prompt.opening)
        turn = self._replier.reply(prompt, is_base, lambda piece: write(_CONTROL.sub("", piece)))
        self._histories[is_base] = (*prompt.messages, Message("assistant", turn.text))
        return turn.finished

    def show_base_the_conversation(self) -> None:
        self._histories[True] = self._histories[False]
