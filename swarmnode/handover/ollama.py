"""A Modelfile that makes Ollama prompt an export as this node did, and GGUF for what Ollama cannot import."""

import json
import subprocess
import sys
from pathlib import Path

from swarmnode.errors import SwarmnodeError
from swarmnode.handover.prompt_template import PromptParts
from swarmnode.model.chat_tokenizer import ChatTokenizer

GGUF_FILE, _CONVERTER = "model.gguf", "convert_hf_to_gguf.py"
_QWEN2_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_ESCAPES = {'"': r"\x22", "\\": r"\\", "\n": r"\n"}
_WITH_SYSTEM = "{{ if .System }}%s{{ .System }}%s{{ else }}%s{{ end }}"
_TEMPLATE = (
    "%(opening)s{{ range $i, $m := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}"
    '{{ if eq .Role "user" }}{{ .Content }}{{ if $last }}%(closing)s{{ else }}%(after_user)s{{ end }}'
    '{{ else if eq .Role "assistant" }}{{ .Content }}{{ if not $last }}%(after_assistant)s{{ end }}'
    "{{ end }}{{ end }}"
)


def modelfile(chat: ChatTokenizer, parts: PromptParts, is_gguf: bool, is_greedy: bool = False) -> str:
    """The Modelfile's text, with a Go template that puts `parts` around the messages."""
    tokenizer = chat.tokenizer
    # Ollama adds the BOS token itself if the tokenizer does, so the template leaves it out.
    bos = tokenizer.bos_token if tokenizer.encode("")[:1] == [tokenizer.bos_token_id] else ""
    pieces = {
        "opening": _literal(parts.start.removeprefix(bos)),
        "after_user": _literal(parts.after_user),
        "after_assistant": _literal(parts.after_assistant),
        "closing": _literal(parts.instruction + parts.closing),
    }
    if parts.around_system:
        before, after = parts.around_system
        pieces["opening"] = _WITH_SYSTEM % (
            _literal(before.removeprefix(bos)),
            _literal(after),
            pieces["opening"],
        )
    stops = [tokenizer.decode([token]) for token in sorted(chat.end_tokens)]
    lines = [
        f"FROM ./{GGUF_FILE}" if is_gguf else "FROM .",
        f'TEMPLATE """{_TEMPLATE % pieces}"""',
        *(f'PARAMETER stop "{stop}"' for stop in stops if stop.isprintable() and '"' not in stop),
        "PARAMETER repeat_penalty 1",  # Ollama's own default would change even greedy answers
    ]
    if is_greedy:
        lines.append("PARAMETER temperature 0")
    return "\n".join(lines) + "\n"


def _literal(text: str) -> str:
    """Quotes text for Go, so that an organiser's system prompt cannot act in the template or end it."""
    return '{{ "' + "".join(map(_escaped, text)) + '" }}' if text else ""


def _escaped(character: str) -> str:
    """Escapes for Go, since Ollama drops unprintable characters and ends a value at three quotes."""
    return _ESCAPES.get(character, character if character.isprintable() else f"\\U{ord(character):08x}")


def name_pre_tokenizer(folder: Path) -> None:
    """Adds a harmless Split step to tokenizer.json, so that Ollama picks the right pre-tokenizer.

    Ollama recognises a pre-tokenizer by its Split pattern, and without a pattern splits punctuation from the
    space before it. SmolLM2's tokenizer has no pattern, and is nearest to Qwen2's. With the behaviour
    Contiguous, a pattern that matches all text splits nothing, so other programs get the same tokens as
    before.
    """
    if not (path := folder / "tokenizer.json").exists():
        return
    tokenizer = json.loads(path.read_bytes())
    step = tokenizer["pre_tokenizer"] or {}
    if step.get("type") == "ByteLevel" and "10" not in tokenizer["model"]["vocab"]:
        split = {
            "type": "Split",
            "pattern": {"Regex": _QWEN2_PATTERN},
            "behavior": "Contiguous",
            "invert": False,
        }
        tokenizer["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [split, step]}
        path.write_text(json.dumps(tokenizer, ensure_ascii=False), encoding="utf-8")


def find_converter(llama_cpp: Path) -> Path:
    script = llama_cpp if llama_cpp.is_file() else llama_cpp / _CONVERTER
    if not script.is_file():
        raise SwarmnodeError(
            f"{llama_cpp} has no {_CONVERTER}.", "Give --gguf a checkout of llama.cpp's source."
        )
    return script


def convert(script: Path, folder: Path, name: str) -> None:
    """Runs llama.cpp's converter. `name` keeps it from naming the model after its folder."""
    command = [
        sys.executable,
        str(script),
        str(folder),
        f"--model-name={name}",
        "--outtype",
        "f16",
        "--outfile",
        str(folder / GGUF_FILE),
    ]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2][:300]
        raise SwarmnodeError(
            f"llama.cpp could not convert the model ({last}).", "Install what it lacks, or update it."
        )
