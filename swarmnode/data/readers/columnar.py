"""Reads Parquet files and Hugging Face data sets. Both need the `data` extra."""

import importlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from swarmnode.data.columns import TEXT_COLUMNS, find_columns, normalized
from swarmnode.data.import_state import (
    CODE_ROW_TOO_LARGE,
    MAX_CODE_ROW_SIZE,
    MAX_ROW_SIZE,
    ROW_TOO_LARGE,
    BadRow,
    ImportState,
    Number,
)
from swarmnode.data.readers.arrow_sizes import BYTES_PER_VALUE, row_sizes
from swarmnode.data.rows import MAX_ROWS
from swarmnode.errors import SwarmnodeError, first_line

HUB_PREFIX = "hf:"
_BATCH_ROWS, _BATCH_BYTES = 2048, 2**24
_CODE_ROWS = 4  # in a batch, since a contest's row may have many megabytes
_MAX_GROUP_BYTES = 2**29
_HUB_FORM = "hf:OWNER/NAME[/CONFIG][:SPLIT]"


def read_parquet(path: Path, source: ImportState) -> Iterator[tuple[int, Any]]:
    parquet = _import_extra("pyarrow.parquet", source)
    try:
        metadata = parquet.read_metadata(path)
        if metadata.num_rows > MAX_ROWS:
            raise SwarmnodeError(f"{source.name} has over {MAX_ROWS:,} rows. Split it, or keep fewer rows.")
        leaves = [metadata.schema.column(place) for place in range(metadata.num_columns)]
        # Text stays dictionary-encoded: a small file may hold one long text that all its rows refer to.
        texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
        is_code = parquet_has_tests(path, source)
        options = {"buffer_size": 2**20, "pre_buffer": False} if is_code else {"read_dictionary": texts}
        with parquet.ParquetFile(path, metadata=metadata, **options) as file:
            names = _used_names(file.schema_arrow.names, source)
            for group in range(metadata.num_row_groups):
                rows = _CODE_ROWS if is_code else _rows_in_a_batch(metadata.row_group(group), names, source)
                for batch in file.iter_batches(rows, [group], names):
                    yield from _records(batch, source)
    except (OSError, _import_extra("pyarrow", source).ArrowException) as error:
        raise SwarmnodeError(
            f"{source.name} is not readable as Parquet ({first_line(error)}). Export it again."
        ) from error


def parquet_has_tests(path: Path, source: ImportState) -> bool:
    with suppress(OSError, _import_extra("pyarrow", source).ArrowException):
        return _has_tests(_import_extra("pyarrow.parquet", source).read_schema(path).names, source)
    return False


def _has_tests(names: list[str], source: ImportState) -> bool:
    with suppress(BadRow):
        return bool(find_columns(names, source).tests)
    return False


def _rows_in_a_batch(group: Any, names: list[str], source: ImportState) -> int:
    """How many rows of a row group to unpack at once. Refuses a group that would be too large unpacked."""
    size = 0
    for chunk in map(group.column, range(group.num_columns)):
        if any(f"{chunk.path_in_schema}.".startswith(f"{name}.") for name in names):
            size += max(chunk.total_uncompressed_size, BYTES_PER_VALUE * chunk.num_values)
    if size > MAX_ROW_SIZE * max(1, group.num_rows) + _BATCH_BYTES or size > _MAX_GROUP_BYTES:
        raise SwarmnodeError(
            f"{source.name} has a group of {group.num_rows:,} rows that unpacks to {size / 2**20:,.0f} MiB. "
            f"A row may have {MAX_ROW_SIZE // 2**20} MiB and a group {_MAX_GROUP_BYTES // 2**20}, "
            "so shorten the rows or export smaller groups."
        )
    return int(max(1, min(_BATCH_ROWS, _BATCH_BYTES * group.num_rows // max(1, size))))


def read_data_set(source: ImportState) -> Iterator[tuple[int, Any]]:
    """Streams a Hugging Face data set, so that an oversized data set is refused before its download ends."""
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
        for batch in rows.with_format("arrow").iter(
            _CODE_ROWS if _has_tests(list(rows.features or ()), source) else _BATCH_ROWS
        ):
            for part in batch.select(_used_names(batch.schema.names, source)).to_batches():
                yield from _records(part, source)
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


def _used_names(names: list[str], source: ImportState) -> list[str]:
    if source.has_nested_columns or source.for_rewards:
        return names
    try:
        used = find_columns(names, source)
    except BadRow as problem:
        raise SwarmnodeError(f"{source.name}: {problem}") from None
    places = (*used.places, used.solution)
    kept = [name for place, name in enumerate(names) if used.keeps_all or place in places]
    return [name for name in kept if not (used.tests and normalized(name) == "incorrectsolutions")]


def _records(batch: Any, source: ImportState) -> Iterator[tuple[int, Any]]:
    """Converts a few rows at a time to Python values. Raises SwarmnodeError at a row that is too large."""
    sizes: Any = sum(map(row_sizes, batch.columns))
    step = max(1, _BATCH_BYTES // int(sizes.max(initial=1)))
    is_code = sizes.max(initial=0) > MAX_ROW_SIZE and _has_tests(batch.schema.names, source)
    too_large = (sizes > (MAX_CODE_ROW_SIZE if is_code else MAX_ROW_SIZE)).nonzero()[0]
    fitting = batch.slice(0, too_large[0]) if len(too_large) else batch
    classes = _class_names(batch.schema, source)
    for start in range(0, len(fitting), step):
        columns = [_values(column, source) for column in fitting.slice(start, step).columns]
        for values in zip(*columns, strict=True):
            record = dict(zip(batch.schema.names, values, strict=True))
            # -1 marks a row without a label. It becomes an empty cell.
            yield 0, record | {column: names.get(record[column]) for column, names in classes.items()}
    if len(too_large) and is_code:
        yield 0, BadRow(CODE_ROW_TOO_LARGE)
        yield from _records(batch.slice(too_large[0] + 1), source)
    elif len(too_large):
        raise SwarmnodeError(f"{source.name}, record {len(source.lines) + 1}: {ROW_TOO_LARGE}")


def _class_names(schema: Any, source: ImportState) -> dict[str, dict[str, str]]:
    """For each `ClassLabel` column of a classification data set, the name that each number stands for."""
    has_texts = set(TEXT_COLUMNS) & set(map(normalized, schema.names))
    if not has_texts or source.for_rewards or source.question_column:
        return {}
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: {str(number): str(name) for number, name in enumerate(feature["names"])}
            for column, feature in features.items()
            if column in schema.names and "names" in feature and feature["_type"] == "ClassLabel"
        }
    except (KeyError, TypeError, ValueError, AttributeError):  # `datasets` did not write this file
        return {}


def _values(column: Any, source: ImportState) -> list[Any]:
    types = _import_extra("pyarrow", source).types
    column = column.dictionary_decode() if types.is_dictionary(column.type) else column
    numeric = types.is_integer(column.type) or types.is_floating(column.type) or types.is_decimal(column.type)
    is_exact = not numeric or (source.for_rewards and not types.is_decimal(column.type))
    if is_exact and not types.is_temporal(column.type):
        return list(column.to_pylist())
    # Arrow writes a 32-bit 0.1 as 0.1, where Python would write 0.10000000149011612.
    texts = column.cast("string").to_pylist()
    return [None if text in (None, "nan") else Number(text) if numeric else text for text in texts]


def _import_extra(module: str, source: ImportState) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise SwarmnodeError(f"{source.name} needs the `data` extra. Run `pip install {package}`.") from None
