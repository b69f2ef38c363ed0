"""Measures the rows of an Arrow column before they become Python values, which take far more memory."""

from typing import Any

BYTES_PER_VALUE = 4  # about what a number takes in JSON, so that one limit on a row's size fits both


def row_sizes(column: Any) -> Any:
    """A NumPy array with the size of each row in bytes. A repeated text counts each time that it is used."""
    import numpy
    from pyarrow import compute, list_, types

    def filled(numbers: Any) -> Any:
        return numbers.fill_null(0).to_numpy(zero_copy_only=False).astype("int64")

    kind, least = column.type, numpy.full(len(column), BYTES_PER_VALUE, "int64")
    if types.is_dictionary(kind) and len(column.dictionary):
        return row_sizes(column.dictionary)[filled(column.indices)]
    if types.is_struct(kind):
        return sum(map(row_sizes, column.flatten()), least)
    if types.is_map(kind):
        return row_sizes(column.cast(list_(kind.field(0))))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        totals = numpy.concatenate([[0], row_sizes(column.flatten()).cumsum()])
        return least + numpy.diff(totals[filled(compute.list_value_length(column)).cumsum()], prepend=0)
    if str(kind) in ("string", "large_string", "binary", "large_binary"):
        return least + filled(compute.binary_length(column))
    return least
