"""What it means for today's output to keep the release's: it may add keys, but not drop or change one."""

import re
from collections import defaultdict

from prometheus_client.parser import text_string_to_metric_families

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
# The keys of these objects are data: peers, tasks, or whatever happened to be counted.
_KEYED_BY_DATA = re.compile(r"\.(rejected|guarded|solved|learned_from|\w+_by_task|nodes\[\]\.tasks)$")


def assert_same_keys(old, new):
    """Every key is still given, with its type. A null in the release says nothing about the type."""
    before, now = _types(old), _types(new)
    assert len(before) > 1, "the release gave nothing to compare"
    broken = {}
    for path, types in before.items():
        if path not in now:
            if not path.endswith(".*"):
                broken[path] = "is gone"
        elif (known := types - {"null"}) and now[path] - {"null"} != known:
            broken[path] = f"was {sorted(types)}, is {sorted(now[path])}"
    assert not broken, broken


def assert_same_values(old, new, ignored=()):
    before, now = dict(_leaves(old)), dict(_leaves(new))
    assert len(before) > 1, "the release gave nothing to compare"
    changed = {
        path: (value, now.get(path, "is gone"))
        for path, value in before.items()
        if path not in ignored and now.get(path, "is gone") != value
    }
    assert not changed, changed


def assert_same_routes(old, new):
    assert "<html" in new["/"]
    assert_same_keys(old | {"/metrics": None}, new)
    before, now = _series(old["/metrics"]), _series(new["/metrics"])
    assert before and not before - now, before - now


def assert_same_dashboard(old, new):
    """For two dashboards of one folder. Only the clock and the wording of advice may differ."""
    assert_same_routes(old, new)
    old = {route: page for route, page in old.items() if route.startswith("/api/")}
    old["/api/summary"] = old["/api/summary"] | {"health": {"level": old["/api/summary"]["health"]["level"]}}
    assert_same_values(old, new, ignored={"./api/summary.now", "./api/swarm.time", "./api/rollouts.time"})


def _types(value):
    found = defaultdict(set)

    def visit(path, value):
        found[path].add(_TYPES.get(type(value), "null"))
        if isinstance(value, dict):
            for key, item in value.items():
                visit(f"{path}.{'*' if _KEYED_BY_DATA.search(path) else key}", item)
        elif isinstance(value, list):
            for item in value:
                visit(f"{path}[]", item)

    visit("", value)
    return dict(found)


def _leaves(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}")
    elif isinstance(value, list):
        yield f"{path} length", len(value)
        for place, item in enumerate(value):
            yield from _leaves(item, f"{path}[{place}]")
    else:
        yield path, value


def _series(text):
    return {
        (sample.name, family.type, *sorted(sample.labels.items()))
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
