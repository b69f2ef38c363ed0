"""The guest's entry point. Importing it takes the snapshot that every run starts from."""

import json

import wit_world

from . import contest, solution, system, tester

contest.prepare()
system.prepare()


class WitWorld(wit_world.WitWorld):  # type: ignore[misc]
    def run(self, request: str) -> str:
        fields = json.loads(request)
        operation = fields.pop("op")
        try:
            if operation == "test":
                return json.dumps(tester.run(wit_world.solution, **fields))
            return json.dumps(solution.OPERATIONS[operation](**fields))
        except BaseException as error:  # noqa: BLE001 - even an exit is only a failure
            return json.dumps({"error": system.describe(error), "kind": type(error).__name__})
