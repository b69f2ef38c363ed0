"""Train a node from Python, measure what it learned, and export it.

python examples/train_and_export.py [MODEL] [ROUNDS]
"""

import sys

import swarmnode

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
rounds = int(sys.argv[2]) if len(sys.argv) > 2 else 40
home = "example-node"

status = swarmnode.join(
    model=model,
    home=home,
    rounds=rounds,
    on_round=lambda line: print(f"round {line['round']}: reward {line['reward_local']:.2f}"),
)
print(f"{status['peer_id']} trained on {status['groups_used']} groups from peers")

result = swarmnode.evaluate(home, questions=20)
print(f"held-out accuracy: {result['base']:.1%} before, {result['trained']:.1%} after")

print("exported to", swarmnode.export(f"{home}/model-{status['round']}", home))
