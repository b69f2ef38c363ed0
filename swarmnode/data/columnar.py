"""Parquet files and Hugging Face data sets, through the `data` extra."""

import importlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from swarmnode.data.columns import find_columns
from swarmnode.data.source import BadRow, Number, Source
from swarmnode.errors import SwarmnodeError, first_line

HUB_PREFIX = "hf:"
_BATCH_ROWS, _BATCH_BYTES = 2048, 2**24
_TEXT_TYPES = ("string", "large_string", "binary", "large_binary")
_HUB_FORM = "hf:OWNER/NAME[/CONFIG][:SPLIT]"


def read_parquet(path: Path, source: Source) -> Iterator[tuple[int, Any]]:
    parquet = _import_extra("pyarrow.parquet", source)
    try:
        texts = [field.name for field in parquet.read_schema(path) if str(field.type) in _TEXT_TYPES]
        with parquet.ParquetFile(path, read_dictionary=texts) as file:
            for batch in file.iter_batches(_BATCH_ROWS):
                for part in _unpacked(batch, source):
                    yield from _records(part, source)
    except (OSError, _import_extra("pyarrow", source).ArrowException) as error:
        raise SwarmnodeError(
            f"{source.name} is not readable as Parquet ({first_line(error)}). Export it again."
        ) from error


def _unpacked(batch: Any, source: Source) -> Iterator[Any]:
    """A few rows at a time, since a small file may hold one long text that all its rows refer to."""
    arrow, compute = _import_extra("pyarrow", source), _import_extra("pyarrow.compute", source)
    packed = {place for place, one in enumerate(batch.columns) if arrow.types.is_dictionary(one.type)}
    widest = sum(
        compute.max(compute.binary_length(batch[place].dictionary)).as_py() or 0
        for place in packed
        if str(batch[place].type.value_type) in _TEXT_TYPES
    )
    rows = max(1, _BATCH_BYTES // max(1, widest))
    for start in range(0, len(batch), rows):
        columns = enumerate(batch.slice(start, rows).columns)
        plain = [one.dictionary_decode() if place in packed else one for place, one in columns]
        yield arrow.record_batch(plain, names=batch.schema.names)


def read_data_set(source: Source) -> Iterator[tuple[int, Any]]:
    """Streamed, so that one past the size limit is refused without being downloaded whole."""
    datasets = _import_extra("datasets", source)
    name, config, split = _parse_hub_name(source.name)
    try:
        splits = datasets.load_dataset(name, config, streaming=True)
        split = split or (next(iter(splits)) if len(splits) == 1 else "train")
        if split not in splits:
            raise SwarmnodeError(f"{source.name} has no split {split}. End it in :{' or :'.join(splits)}.")
        source.note(f"the split is {split}")
        rows = splits[split]
        if rows.info.builder_name == "csv":  # pandas would turn 007 into 7, and NA into nothing
            texts = datasets.Features(dict.fromkeys(next(iter(rows)), datasets.Value("string")))
            rows = datasets.load_dataset(
                name, config, split=split, streaming=True, features=texts, na_filter=False
            )
        for batch in rows.with_format("arrow").iter(_BATCH_ROWS):
            yield from _records(batch, source)
    except SwarmnodeError:
        raise
    except Exception as error:  # datasets passes on the errors of its HTTP, file and table libraries
        raise SwarmnodeError(
            f"Could not read {source.name} ({first_line(error)}). Check the name ({_HUB_FORM}) and the "
            "connection; a private data set needs `hf auth login`."
        ) from error


def _parse_hub_name(item: str) -> tuple[str, str | None, str | None]:
    drive, rest = os.path.splitdrive(item[len(HUB_PREFIX) :])
    name, _, split = rest.partition(":")
    if name and Path(drive + name).is_dir():
        return drive + name, None, split or None
    parts = name.split("/")
    if len(parts) not in (2, 3) or not all(parts) or name.startswith("."):
        raise SwarmnodeError(f"{item} names neither a data set nor a folder. Write {_HUB_FORM}.")
    return "/".join(parts[:2]), "".join(parts[2:]) or None, split or None


def _records(batch: Any, source: Source) -> Iterator[tuple[int, Any]]:
    names = batch.schema.names
    if not (source.has_nested_columns or source.for_rewards):
        try:
            used = find_columns(names, source)
            names = [
                name
                for place, name in enumerate(names)
                if used.keeps_all or place in (*used.places, used.solution)
            ]
        except BadRow as problem:
            raise SwarmnodeError(f"{source.name}: {problem}") from None
    columns = [_values(batch.column(name), source) for name in names]
    return ((0, dict(zip(names, values, strict=True))) for values in zip(*columns, strict=True))


def _values(column: Any, source: Source) -> list[Any]:
    types = _import_extra("pyarrow", source).types
    numeric = types.is_integer(column.type) or types.is_floating(column.type) or types.is_decimal(column.type)
    is_exact = not numeric or (source.for_rewards and not types.is_decimal(column.type))
    if is_exact and not types.is_temporal(column.type):
        return list(column.to_pylist())
    # Arrow writes a 32-bit 0.1 as 0.1, where Python would write 0.10000000149011612.
    texts = column.cast("string").to_pylist()
    return [None if text in (None, "nan") else Number(text) if numeric else text for text in texts]


def _import_extra(module: str, source: Source) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise SwarmnodeError(f"{source.name} needs the `data` extra. Run `pip install {package}`.") from None
