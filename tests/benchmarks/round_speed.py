"""One full round of 8 questions x 8 completions of SmolLM2-135M-Instruct: swarmnode against its peers.

    python tests/benchmarks/round_speed.py [--case short|long] [--json]

TRL comes with the `bench` extra. Run this on a quiet machine.
"""

import argparse
import importlib.util
import json
import sys

from engines import Workload
from measure import matrix_rate, measure, needed_flops

from swarmnode.envs.dice import Dice
from swarmnode.envs.starter import BUILTIN_SWARMS
from swarmnode.envs.taskset import TaskSet
from swarmnode.model.hardware import detect

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = {"short": 16, "long": 128}


def workload(case, groups=8, threads=None, dtype=None, device="cpu", model=MODEL):
    """The questions ask for reasoning, so completions are long and varied, and few can be shared."""
    machine, tasks = detect(device), TaskSet(BUILTIN_SWARMS["starter"], ["starter:1"])
    prompts = [f"{question.text} Explain." for question in tasks.draw(Dice("benchmark"), groups)]
    dtype = dtype or ("bfloat16" if machine.bf16 else "float32")
    return Workload(model, prompts, 8, CASES[case], threads or machine.cores, dtype, device)


def compare(case, options):
    work = workload(case, 8, options.threads, options.dtype, options.device, options.model)
    results = {}
    for engine in ["swarmnode", *options.peers, *(["vllm"] if options.vllm_python else [])]:
        print(f"{case}: running {engine}", file=sys.stderr)
        python = options.vllm_python if engine == "vllm" else sys.executable
        results[engine] = measure(engine, work, options.seconds, python)
    ours, rate = results["swarmnode"], matrix_rate(work)
    floor = needed_flops(work, ours["tokens"]) / rate
    fastest = min((results[peer]["seconds"] for peer in options.peers), default=None)
    return {
        "case": case,
        "speedup": fastest and fastest / ours["seconds"],
        "peak_rss_mb": ours["peak_rss_mb"],
        "floor_ratio": ours["seconds"] / floor,
        "floor_seconds": floor,
        "gflops": rate / 1e9,
        "threads": work.threads,
        "dtype": work.dtype,
        "device": work.device,
        "engines": results,
    }


def show(result):
    print(f"\n{result['case']}, {result['device']}, {result['dtype']}, {result['threads']} threads")
    print(f"{'':10}{'round s':>9}{'sampling s':>12}{'tokens':>8}{'peak RSS MB':>13}{'GPU MB':>8}")
    for name, one in result["engines"].items():
        print(
            f"{name:10}{one['seconds']:9.2f}{one['sampling']:12.2f}{one['tokens']:8.0f}"
            f"{one['peak_rss_mb']:13.0f}{one.get('peak_gpu_mb', 0):8.0f}"
        )
    print("floor {floor_seconds:.2f} s at {gflops:.0f} GFLOP/s: ratio {floor_ratio:.2f}".format(**result))
    if result["speedup"]:
        print(f"speedup over the fastest peer: {result['speedup']:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--case", choices=CASES)
    parser.add_argument("--json", action="store_true", help="print one JSON object for each case")
    parser.add_argument("--peers", nargs="*", choices=["plain", "compiled", "trl"], default=["plain", "trl"])
    parser.add_argument("--vllm-python", metavar="PATH", help="also time sampling with this Python's vLLM")
    parser.add_argument("--seconds", type=float, default=45, help="time each engine for at least this long")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--dtype", choices=["bfloat16", "float32"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--model", default=MODEL, help="a name, or a folder such as random_model.py makes")
    arguments = parser.parse_args()
    if "trl" in arguments.peers and not importlib.util.find_spec("trl"):
        print("TRL is left out; `pip install -e '.[bench]'` adds it.", file=sys.stderr)
        arguments.peers.remove("trl")
    for name in [arguments.case] if arguments.case else CASES:
        outcome = compare(name, arguments)
        print(json.dumps(outcome)) if arguments.json else show(outcome)
