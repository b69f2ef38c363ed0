"""Runs one engine in a process of its own, and works out the least time that its round could take."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

import engines
import torch


def measure(engine, work, seconds, python=sys.executable):
    """Mean figures of as many rounds as fill `seconds`, after one to warm up, and the process's peak RSS.

    A shared machine's speed drifts, so a fast engine is watched for as long as a slow one.
    """
    from swarmnode.cli.restart import COMPACT_HEAP

    # Importing swarmnode set these for this process. An engine must not inherit them: `join` starts without
    # torch's huge pages, which leave holes in its heap, and the peers would get a smaller kernel cache.
    ours = ("_CACHE_CAPACITY", "THP_MEM_ALLOC_ENABLE")
    environment = {name: value for name, value in os.environ.items() if not name.endswith(ours)}
    environment |= COMPACT_HEAP | ({} if engine == "swarmnode" else {"THP_MEM_ALLOC_ENABLE": "1"})
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        order = json.dumps([engine, asdict(work), seconds, str(result)])
        process = subprocess.run(
            [python, __file__], input=order, capture_output=True, text=True, env=environment
        )
        if not result.exists():
            sys.exit(f"{engine} failed:\n{process.stdout[-2000:]}{process.stderr[-4000:]}")
        return json.loads(result.read_text())


def matrix_rate(work):
    """FLOP/s of the best large product, on whichever of torch's two libraries is faster."""
    torch.set_num_threads(work.threads)
    side = 2048 if work.device == "cpu" else 8192
    square = torch.randn(side, side, device=work.device).to(getattr(torch, work.dtype))
    products = [lambda: square @ square]
    if square.is_cpu and torch.backends.mkldnn.is_available():
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(square, square, None, "none", [], ""))
    best = float("inf")
    for product in products * 10:
        started = engines.now()
        product()
        best = min(best, engines.now() - started)
    return 2 * side**3 / best


def needed_flops(work, completion_tokens):
    """Each distinct prefix of a prompt once and each completion token once: to sample, forward and backward.

    With frozen weights the backward pass costs as much as the forward, but twice as much in attention.
    The adapter is left out.
    """
    from transformers import AutoTokenizer

    from swarmnode.model.kernels.token_tree import TokenTree
    from swarmnode.model.planning.shape import read_shape
    from swarmnode.model.source import locate

    shape = read_shape(work.model, locate(work.model).folder)
    head = shape.vocabulary * shape.hidden
    prompts = work.encoded(AutoTokenizer.from_pretrained(work.model))
    depths = TokenTree(prompts).positions + 1
    weights = (shape.parameters - head) * (len(depths) + completion_tokens) + head * completion_tokens
    mean_completion = completion_tokens / (len(prompts) * work.group_size)
    if work.lengths:  # most tokens are in the long ones
        mean_completion = fmean(work.lengths, work.lengths)
    attended = int(depths.sum()) + completion_tokens * (fmean(map(len, prompts)) + mean_completion / 2)
    return 2 * (3 * weights + 4 * attended * 2 * shape.layers * shape.hidden)


def peak_rss_mb():
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage would count what the parent held when it started us
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 10**6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 10**6


if __name__ == "__main__":
    name, fields, window, destination = json.load(sys.stdin)
    torch.set_num_threads(fields["threads"])
    torch.manual_seed(0)
    work = engines.Workload(**fields)
    rounds = getattr(engines, name)(work)
    work.lengths = work.lengths and [length // 8 for length in work.lengths]  # enough to warm up
    first = next(rounds)
    work.lengths = fields["lengths"]
    timed = [next(rounds)]
    while sum(figures["seconds"] for figures in timed) < window:
        timed.append(next(rounds))
    means = {key: fmean(figures[key] for figures in timed) for key in first}
    whole = {"rounds": len(timed), "first_round": first["seconds"], "peak_rss_mb": peak_rss_mb()}
    if fields["device"] == "cuda":
        whole["peak_gpu_mb"] = torch.cuda.max_memory_reserved() / 10**6
    Path(destination).write_text(json.dumps(means | whole))
