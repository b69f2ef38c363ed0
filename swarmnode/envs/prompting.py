"""How a trained model is prompted, apart from its swarm. An export stores this, so it can stand alone."""

from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, PositiveInt

from swarmnode.data.rows import Unusable
from swarmnode.data.tool_calls import END_OF_CALL
from swarmnode.envs.catalog import open_task
from swarmnode.envs.code.env import code_format
from swarmnode.envs.multi_turn.games import GAMES
from swarmnode.envs.rewards.formats import AnswerFormat, format_of
from swarmnode.envs.tools.toolbox import Toolbox
from swarmnode.protocol.manifest import FormatName, Manifest, PromptText
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.files import read_as, write_record

PROMPT_FILE = "swarmnode_prompt.json"


class Prompting(BaseModel):
    answer_format: FormatName
    max_new_tokens: PositiveInt
    instruction: PromptText | None = None
    system_prompt: PromptText | None = None
    thinking: bool | None = None
    is_code: bool = False
    tools: tuple[str, ...] = ()  # the JSON schema of each function that the model may call

    @classmethod
    def of(cls, manifest: Manifest, store: BlobStore | None = None) -> "Prompting | None":
        """None if the swarm has no one prompt: its tasks are of several kinds, or make their own prompts."""
        kinds = {(bool(entry.sandbox and not entry.tools), entry.tools) for entry in manifest.tasks}
        if len(kinds) > 1 or any(entry.package or entry.id in GAMES for entry in manifest.tasks):
            return None
        first, rules = manifest.tasks[0], manifest.model_dump(include=set(cls.model_fields))
        if not first.tools:
            return cls(**rules, is_code=bool(first.sandbox))
        try:
            task = open_task(first, store)
            is_code = task.has_successes and not task.has_plain_answers
            return cls(**rules, is_code=is_code, tools=Toolbox(first, task, store).schemas)
        except Unusable:
            return None

    @classmethod
    def read(cls, folder: Path) -> "Prompting | None":
        return read_as(cls, folder / PROMPT_FILE)

    def write(self, folder: Path) -> None:
        write_record(folder / PROMPT_FILE, self.model_dump(), durable=False)

    @property
    def style(self) -> AnswerFormat:
        style = code_format(format_of(self)) if self.is_code else format_of(self)
        return replace(style, stop=END_OF_CALL) if self.tools else style
