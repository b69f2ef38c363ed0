"""A model behind an OpenAI-compatible server, such as vLLM, llama.cpp or Ollama. It can only sample."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import httpx

from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.types import Prompt, Sample, StepFailed, Unchanging

log = logging.getLogger(__name__)

_AT_ONCE = 4
_TIMEOUT = httpx.Timeout(600, connect=10)
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.5, 30.0
_PASSING_TROUBLE = (408, 409, 425, 429, 502, 503, 504)
_SERVER_ERRORS_IN_A_ROW = 3
_ALIKE_ROUNDS = 10


class _TryAgain(Exception):
    def __init__(self, cause: str, after: float = 0.0) -> None:
        super().__init__(cause)
        self.after = after


class EndpointSampler(Unchanging):
    def __init__(self, url: str, model: str | None, key: str | None) -> None:
        self.check_for_stop: Callable[[], None] = lambda: None
        self._url = url.rstrip("/").removesuffix("/chat/completions")
        if self._url.count("/") == 2:
            self._url += "/v1"
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=_TIMEOUT
        )
        self._takes_n = True  # several completions in one request; some servers refuse or ignore it
        self._server_errors = self._alike = 0
        self.model = model or self._only_model()

    def sample(
        self, prompts: Sequence[Prompt], count: int, max_new_tokens: int, seed: int, greedy: bool = False
    ) -> list[list[Sample]]:
        """A server that is away is waited for, however long it takes. What it has answered is kept."""
        groups: list[list[Sample]] = [[] for _ in prompts]
        wait = 0.0
        while short := [place for place, group in enumerate(groups) if len(group) < count][:_AT_ONCE]:
            jobs = [(prompts[place], count - len(groups[place]), max_new_tokens, greedy) for place in short]
            trouble = None
            for place, outcome in zip(short, self._side_by_side(jobs), strict=True):
                if isinstance(outcome, _TryAgain):
                    trouble = outcome
                elif isinstance(outcome, Exception):
                    raise outcome
                else:
                    groups[place] += outcome
            if trouble and not wait:
                log.warning("%s did not answer (%s). Trying again until it does.", self._url, trouble)
            wait = (
                min(max(2 * wait, _FIRST_WAIT_SECONDS, trouble.after), _LONGEST_WAIT_SECONDS)
                if trouble
                else 0
            )
            until = time.monotonic() + wait
            while time.monotonic() < until:
                self.check_for_stop()
                time.sleep(0.1)
        self._notice_greed(groups)
        return groups

    def save(self, folder: Path) -> None:
        """The weights are the server's."""

    def _notice_greed(self, groups: Sequence[Sequence[Sample]]) -> None:
        self._alike = self._alike + 1 if all(len(set(group)) == 1 for group in groups) else 0
        if self._alike == _ALIKE_ROUNDS:
            log.warning(
                "%s gives every question one answer, which teaches nothing. Turn its sampling on.", self._url
            )

    def _side_by_side(self, jobs: Sequence[tuple[Prompt, int, int, bool]]) -> list[list[Sample] | Exception]:
        """In daemon threads, so that a stop need not wait for a slow server."""
        done: queue.Queue[tuple[int, list[Sample] | Exception]] = queue.Queue()

        def work(place: int) -> None:
            try:
                done.put((place, self._complete(*jobs[place])))
            except Exception as error:  # noqa: BLE001 - raised again in the caller's thread
                done.put((place, error))

        self.check_for_stop()
        for place in range(len(jobs)):
            threading.Thread(target=work, args=[place], daemon=True).start()
        outcomes: dict[int, list[Sample] | Exception] = {}
        while len(outcomes) < len(jobs):
            try:
                outcomes.update([done.get(timeout=0.2)])
            except queue.Empty:
                self.check_for_stop()
        return [outcomes[place] for place in range(len(jobs))]

    def _complete(self, prompt: Prompt, count: int, max_new_tokens: int, greedy: bool) -> list[Sample]:
        body = {
            "model": self.model,
            "messages": [{"role": "user", "content": prompt.text}],
            "max_tokens": max_new_tokens,
            "temperature": 0.0 if greedy else 1.0,
        }
        several = self._takes_n and count > 1
        try:
            answer = self._request("POST", "/chat/completions", body | {"n": count} if several else body)
        except SwarmnodeError:
            if not several:
                raise
            self._takes_n = False
            return []
        try:
            samples = [_as_sample(prompt, choice) for choice in answer["choices"][:count]]
        except (LookupError, TypeError, AttributeError):
            samples = []
        if not samples:
            raise StepFailed(f"{self._url} sent no completion")
        return samples

    def _only_model(self) -> str:
        try:
            names = [str(entry["id"]) for entry in self._request("GET", "/models")["data"]]
        except _TryAgain as error:
            raise SwarmnodeError(
                f"{self._url} did not answer ({error}). Start the server, or check --endpoint."
            ) from None
        except (LookupError, TypeError):
            names = []
        if len(names) != 1:
            raise SwarmnodeError(
                f"{self._url} lists {', '.join(names[:20]) or 'no models'}. Name one with --model."
            )
        return names[0]

    def _request(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        try:
            response = self._client.request(method, self._url + path, json=body)
        except httpx.TransportError as error:
            raise _TryAgain(first_line(error)) from error
        code, after = response.status_code, response.headers.get("Retry-After", "")
        self._server_errors = self._server_errors + 1 if code == 500 else 0
        if code in _PASSING_TROUBLE or 0 < self._server_errors <= _SERVER_ERRORS_IN_A_ROW * _AT_ONCE:
            raise _TryAgain(f"status {code}", float(after) if after.isdecimal() else 0.0)
        if code in (401, 403):
            raise SwarmnodeError(
                f"{self._url} refused the request (status {code}). Set SWARMNODE_ENDPOINT_KEY."
            )
        try:
            return response.raise_for_status().json()
        except (httpx.HTTPStatusError, ValueError):
            raise SwarmnodeError(
                f"{self._url} answered with status {code} and {response.text[:200]!r}. "
                "Check --endpoint and --model."
            ) from None


def _as_sample(prompt: Prompt, choice: dict[str, Any]) -> Sample:
    """Not every server lets a turn be opened for the model, so the text is made to follow the opening.

    The stop text is found here as well: servers remove it, and a closing tag is part of the answer.
    """
    text = (choice["message"].get("content") or "").encode(errors="replace").decode().lstrip()
    finished = choice.get("finish_reason") == "stop"
    if prompt.opening:
        text = " " + text.removeprefix(prompt.opening).lstrip()
    if prompt.stop and prompt.stop in text:
        text, finished = text.partition(prompt.stop)[0] + prompt.stop, True
    return Sample(text, finished)
