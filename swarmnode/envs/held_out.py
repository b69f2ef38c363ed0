"""The questions that no node may train on: whatever any of the swarm's task files holds out."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from swarmnode.data.rows import BeingFetched, Rows, Unusable, open_rows
from swarmnode.protocol.manifest import TaskEntry
from swarmnode.storage.blobs import BlobStore
from swarmnode.types import is_held_out_by, question_hash

KEY_BYTES = 8
# Decimal points and operators are tokens or parts of tokens, so "1.5" is not "15", and "2+3" is not "2-3".
_TOKEN = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d]+|[^\w\s]")
_SAME_SIGNS = str.maketrans("\u2010\u2011\u2012\u2013\u2014\u2212\u00d7", "------*")
_PUNCTUATION = frozenset(".,;:!?'\"`\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb\u00bf\u00a1\u3001\u3002")


def question_key(text: str) -> bytes:
    """A hash of a question that ignores letter case, spacing, punctuation and Unicode variants."""
    tokens = _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold().translate(_SAME_SIGNS))
    kept = [token for token in tokens if token not in _PUNCTUATION and unicodedata.category(token[0]) != "Cf"]
    return hashlib.blake2b(" ".join(kept or tokens).encode(), digest_size=KEY_BYTES).digest()


@lru_cache(maxsize=256)
def held_out_keys_of_task(rows: Rows, test: Rows | None) -> frozenset[bytes]:
    """The keys that one task holds out: every row of its test file, or else a tenth of its own rows."""
    source = rows if test is None else test
    texts = (source.read(row)[0] for row in range(len(source)))
    if test is None:
        texts = (text for text in texts if is_held_out_by(question_hash(text)))
    return frozenset(map(question_key, texts))


def held_out_keys(entries: Iterable[TaskEntry], store: BlobStore | None) -> frozenset[bytes]:
    """The keys that these tasks hold out, usable here or not. Raises BeingFetched if a file is missing."""
    found = []
    for entry in entries:
        if not entry.file:
            continue
        if store is None:
            raise BeingFetched
        try:
            test = open_rows(store, entry.test) if entry.test else None
            found.append(held_out_keys_of_task(test or open_rows(store, entry.file), test))
        except BeingFetched:
            raise
        except Unusable:
            continue  # no question comes from an unreadable file
    return found[0] if len(found) == 1 else frozenset().union(*found)
