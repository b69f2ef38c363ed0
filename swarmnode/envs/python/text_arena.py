"""TextArena's one-player games as environments. They run in the worker, like a user's own."""

from typing import Any

from swarmnode.errors import SwarmnodeError

RELEASE = "0.7.4"


def environment(game: str) -> type:
    import importlib.metadata

    try:
        is_installed = importlib.metadata.version("textarena") == RELEASE
    except importlib.metadata.PackageNotFoundError:
        is_installed = False
    if not is_installed:
        raise SwarmnodeError(f"run `pip install textarena=={RELEASE}`")
    import textarena

    class Game:
        name, max_turns = f"arena-{game}", 32

        def reset(self, seed: int) -> str:
            self._env, self._seen = textarena.make(game), ""
            self._env.reset(num_players=1, seed=seed)
            return self._new_text()

        def step(self, text: str) -> tuple[str, float, bool]:
            done, _ = self._env.step(text)
            if not done:
                return self._new_text(), 0, False
            rewards, notes = self._env.close()
            return str(notes[0].get("reason", "")), rewards[0], True

        def _new_text(self) -> str:
            """The new part of the observation. Most games repeat their whole history in each."""
            whole: Any = self._env.get_observation()[1]
            news, self._seen = str(whole).removeprefix(self._seen), str(whole)
            return news.strip()

    return Game
