"""One full round of SmolLM2-135M-Instruct, in groups of 8 completions: swarmnode against its peers.

    python tests/benchmarks/round_speed.py [--case short|long|reasoning] [--json]

Each engine runs in its own process, on the same prompts, with huge pages and the allocator settings of
`join`. After one round to warm up, a figure is the mean of the rounds that fill `--seconds`. swarmnode runs
on its defaults, and the peers in bf16 where the CPU has it, or else in fp32. The plain loop samples
everything in one `generate` call, then trains a group at a time, with only the logits that it needs. TRL
runs without gradient checkpointing or a reference model.

TRL comes with the `bench` extra, and `--gguf` needs llama-cpp-python. Run this on a quiet machine.
To time a GPU with no download, on random weights:

    python tests/benchmarks/random_model.py qwen2.5-1.5b qwen
    python tests/benchmarks/round_speed.py --device cuda --model qwen --case long --seconds 4 --threads 4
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
from swarmnode.model.planning.hardware import detect

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEERS = ["plain", "compiled", "trl", "trl_batching"]
CASES = {"short": 16, "long": 128, "reasoning": 1024}
# Two groups, from 32 to 1,024 tokens in equal ratios: most are short, and a few are long.
REASONING_LENGTHS = [round(32 * 32 ** (step / 15)) for start in (0, 1) for step in range(start, 16, 2)]


def workload(case, groups=8, threads=None, dtype=None, device="cpu", model=MODEL):
    """The questions ask for reasoning, so completions are long and varied, and few can be shared."""
    machine, tasks = detect(device), TaskSet(BUILTIN_SWARMS["starter"], ["starter:1"])
    lengths = REASONING_LENGTHS if case == "reasoning" else None
    questions = tasks.draw(Dice("benchmark"), len(lengths) // 8 if lengths else groups)
    prompts = [f"{question.text} Explain." for question in questions]
    numbers = dtype or ("bfloat16" if machine.bf16 else "float32")
    sizes = 8, CASES[case], threads or machine.cores
    return Workload(model, prompts, *sizes, numbers, device, is_dtype_forced=bool(dtype), lengths=lengths)


def compare(case, options):
    work = workload(case, 8, options.threads, options.dtype, options.device, options.model)
    work.gguf, work.max_new_tokens, results = options.gguf, options.tokens or work.max_new_tokens, {}
    samplers = ["vllm"] * bool(options.vllm_python) + ["llama_cpp"] * bool(options.gguf)
    for engine in ["swarmnode", *options.peers, *samplers]:
        print(f"{case}: running {engine}", file=sys.stderr)
        python = options.vllm_python if engine == "vllm" else sys.executable
        results[engine] = measure(engine, work, options.seconds, python)
        print(f"  {results[engine]['seconds']:.2f} s a round", file=sys.stderr)
    ours, rate = results["swarmnode"], matrix_rate(work)
    floor = needed_flops(work, ours["tokens"]) / rate
    fastest = min((results[peer]["seconds"] for peer in options.peers), default=None)
    peers = [results[name] for name in options.peers + samplers]
    training = min((one["seconds"] - one["sampling"] for one in peers[: len(options.peers)]), default=None)
    best_parts = training and training + min(one["sampling"] for one in peers)
    return {
        "case": case,
        "speedup_over_best_parts": best_parts and best_parts / ours["seconds"],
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
    print(f"{'':13}{'round s':>9}{'sampling s':>12}{'tokens':>8}{'peak RSS MB':>13}{'GPU MB':>8}")
    for name, one in result["engines"].items():
        print(
            f"{name:13}{one['seconds']:9.2f}{one['sampling']:12.2f}{one['tokens']:8.0f}"
            f"{one['peak_rss_mb']:13.0f}{one.get('peak_gpu_mb', 0):8.0f}"
        )
    print("floor {floor_seconds:.2f} s at {gflops:.0f} GFLOP/s: ratio {floor_ratio:.2f}".format(**result))
    if result["speedup"]:
        print(f"speedup over the fastest peer: {result['speedup']:.2f}")
        print(f"over the fastest sampler with the fastest trainer: {result['speedup_over_best_parts']:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--case", choices=CASES)
    parser.add_argument("--json", action="store_true", help="print one JSON object for each case")
    parser.add_argument("--tokens", type=int, help="another limit on the case's completions")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["plain", "trl"])
    parser.add_argument("--vllm-python", metavar="PATH", help="also time sampling with this Python's vLLM")
    parser.add_argument("--gguf", metavar="FILE", help="also time sampling with llama.cpp, on this copy")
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
