"""Which questions no node may train on: those that any task file of the swarm holds out, in any spelling."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from swarmnode.data.rows import BeingFetched, Rows, Unusable, open_rows
from swarmnode.protocol.manifest import TaskEntry
from swarmnode.storage.blobs import BlobStore
from swarmnode.types import Question

KEY_BYTES = 8
# A number keeps its decimal point, and an operator is kept: "1.5" is not "15", nor "2+3" "2-3".
_TOKEN = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d]+|[^\w\s]")
_SAME_SIGNS = str.maketrans("\u2010\u2011\u2012\u2013\u2014\u2212\u00d7", "------*")
_PUNCTUATION = frozenset(".,;:!?'\"`\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb\u00bf\u00a1\u3001\u3002")


def question_key(text: str) -> bytes:
    """The same for spellings that differ in letter case, spacing, punctuation or the forms of characters."""
    tokens = _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold().translate(_SAME_SIGNS))
    kept = [one for one in tokens if one not in _PUNCTUATION and unicodedata.category(one[0]) != "Cf"]
    return hashlib.blake2b(" ".join(kept or tokens).encode(), digest_size=KEY_BYTES).digest()


@lru_cache(maxsize=256)
def held_out_keys_of(rows: Rows, test: Rows | None) -> frozenset[bytes]:
    """Of one task: every row of its test file, or without one, a tenth of its own rows."""
    source = rows if test is None else test
    texts = (source.read(row)[0] for row in range(len(source)))
    return frozenset(question_key(text) for text in texts if test or Question("", 0, 0, 0, text, "").held_out)


def held_out_keys(entries: Iterable[TaskEntry], store: BlobStore | None) -> frozenset[bytes]:
    """Of all these tasks, usable here or not. Raises BeingFetched until all their files are here."""
    found = []
    for entry in entries:
        if not entry.file:
            continue
        if store is None:
            raise BeingFetched
        try:
            test = open_rows(store, entry.test) if entry.test else None
            found.append(held_out_keys_of(test or open_rows(store, entry.file), test))
        except BeingFetched:
            raise
        except Unusable:
            continue  # a file that cannot be read is asked of no model
    return found[0] if len(found) == 1 else frozenset().union(*found)
