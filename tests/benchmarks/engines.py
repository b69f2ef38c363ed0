"""One GRPO round, several ways. Each engine yields the figures of round after round.

All get the same prompts, sample at temperature 1 until the model's end token or the length limit,
and are paid alternately 1 and 0, so that no group is flat. If the workload sets lengths, all keep to those.
"""

import math
import os
import tempfile
import time
from dataclasses import dataclass, replace
from functools import partial

import torch

LEARNING_RATE = 1e-6  # small, so that completions keep their lengths from round to round
RANK = 16


@dataclass
class Workload:
    model: str
    prompts: list[str]
    group_size: int
    max_new_tokens: int
    threads: int
    dtype: str
    device: str = "cpu"
    max_memory: str | None = None
    is_dtype_forced: bool = False  # otherwise swarmnode chooses, as it does for a user
    lengths: list[int] | None = None  # of each completion
    gguf: str | None = None

    @property
    def micro_batch(self):
        """A peer's, in completions. Small ones suit a CPU's cache, and of one none is padded."""
        if self.device != "cpu":  # enough to fill a large card's cores, and to fit its memory
            return min(len(self.prompts) * self.group_size, 2 ** int(math.log2(8192 / self.max_new_tokens)))
        return 1 if self.lengths else self.group_size

    def keeping_lengths(self, end_token):
        """Arguments for `generate`, with which each completion ends just at its length."""
        from transformers import LogitsProcessorList

        if not self.lengths:
            return {}
        step, lengths = 0, torch.tensor(self.lengths, device=self.device)

        def process(_, scores):
            nonlocal step
            step += 1
            scores[:, end_token] = torch.where(lengths <= step, 1e9, -torch.inf)
            return scores

        return {"logits_processor": LogitsProcessorList([process])}

    def rewards(self, count):
        return [float(number % 2) for number in range(count)]

    def encoded(self, tokenizer):
        chats = [[{"role": "user", "content": prompt}] for prompt in self.prompts]
        return tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=True)["input_ids"]


def now():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def figures(started, sampled, tokens, **more):
    return {"seconds": now() - started, "sampling": sampled - started, "tokens": tokens, **more}


def lora_config():
    from peft import LoraConfig

    return LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM")


def swarmnode(work):
    """The policy exactly as `swarmnode join` loads it."""
    from swarmnode.algorithm.loading import LoadedRecipe
    from swarmnode.config.settings import Settings
    from swarmnode.model.planning import workload
    from swarmnode.model.source import locate
    from swarmnode.recipes import RolloutGroup
    from swarmnode.trainer.policy import load_policy
    from swarmnode.types import Episode, Prompt

    shared = {name: getattr(work, name) for name in ("group_size", "max_new_tokens", "threads", "device")}
    shared["dtype"] = work.dtype if work.is_dtype_forced else "auto"
    settings = Settings(learning_rate=LEARNING_RATE, lora_rank=RANK, max_memory=work.max_memory, **shared)
    planned = workload.Workload.of(settings, None, max(map(len, work.prompts)))
    policy, recipe = (
        load_policy(locate(work.model), settings, planned, 0, lambda _: None),
        LoadedRecipe(settings),
    )
    prompts = [Prompt.user(text) for text in work.prompts]
    if work.lengths:
        generate = policy.sampler.engine.generate

        def keeping_lengths(request):
            assert len(request.prompts) == len(prompts), "it takes more than one wave"
            return generate(replace(request, is_done=lambda row, tokens: len(tokens) >= work.lengths[row]))

        policy.sampler.engine.generate = keeping_lengths
    for seed in range(10**6):
        started = now()
        groups = policy.sampler.sample(prompts, work.group_size, work.max_new_tokens, seed)
        sampled, batch = now(), []
        for prompt, turns in zip(prompts, groups, strict=True):
            scored = zip(turns, work.rewards(work.group_size), strict=True)
            episodes = tuple(Episode(None, prompt, (turn,), {"answer": reward}) for turn, reward in scored)
            batch.append(RolloutGroup(None, episodes))
        report = policy.trainer.update([recipe.step(batch, LEARNING_RATE)])
        yield figures(started, sampled, report.tokens, planned_mb=policy.model.plan.memory / 10**6)


def plain(work, **generation):
    """One `generate` call, then micro-batches with logits only where needed."""
    from peft import get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(work.model, padding_side="left")
    base = AutoModelForCausalLM.from_pretrained(work.model, dtype=work.dtype, attn_implementation="sdpa")
    model = get_peft_model(base, lora_config(), autocast_adapter_dtype=False).to(work.device)
    optimizer = torch.optim.AdamW(
        [p for p in model.parameters() if p.requires_grad], LEARNING_RATE, fused=True
    )
    prompts, size = work.encoded(tokenizer), work.group_size
    batch = tokenizer.pad(
        {"input_ids": [prompt for prompt in prompts for _ in range(size)]}, return_tensors="pt"
    ).to(work.device)
    rewards = torch.tensor(work.rewards(size), device=work.device)
    advantages = ((rewards - rewards.mean()) / (rewards.std() + 1e-4)).repeat(len(prompts))
    parts = [
        part.split(work.micro_batch) for part in (advantages, batch["input_ids"], batch["attention_mask"])
    ]
    while True:
        started = now()
        generation |= work.keeping_lengths(tokenizer.eos_token_id)
        with torch.inference_mode():
            output = model.generate(
                **batch, do_sample=True, top_k=0, max_new_tokens=work.max_new_tokens, **generation
            )
        completions = output[:, batch["input_ids"].shape[1] :].clone()
        sampled = now()
        ends = completions == tokenizer.eos_token_id
        counted = ends.cumsum(1) - ends.long() == 0
        answers = completions.split(work.micro_batch), counted.split(work.micro_batch)
        for advantages, prompt, real, tokens, mask in zip(*parts, *answers, strict=True):
            asked, width = int(real.sum(1).max()), int(mask.sum(1).max())
            tokens, mask = tokens[:, :width], mask[:, :width]
            inputs = torch.cat([prompt[:, -asked:], tokens[:, :-1]], 1)
            real = torch.nn.functional.pad(real[:, -asked:], (0, width - 1), value=1)
            logits = model(inputs, attention_mask=real, logits_to_keep=width, use_cache=False).logits
            logprobs = -torch.nn.functional.cross_entropy(
                logits[mask].float(), tokens[mask], reduction="none"
            )
            ratio, advantage = (logprobs - logprobs.detach()).exp(), advantages[:, None].expand_as(mask)[mask]
            objective = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.28) * advantage)
            (-objective.sum() / counted.sum()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        yield figures(started, sampled, int(counted.sum()))


def compiled(work):
    """The plain loop with a static cache. On CUDA, transformers then compiles a step and replays it."""
    return plain(work, cache_implementation="static")


def trl_batching(work):
    """TRL sampling with transformers' continuous batching and CUDA graphs. It cannot keep to set lengths."""
    assert not work.lengths
    batching = {"use_cuda_graph": True, "max_memory_percent": 0.3}
    return trl(
        work, use_transformers_continuous_batching=True, transformers_continuous_batching_config=batching
    )


def trl(work, **sampling):
    """No gradient checkpointing, reference model, logging or saving."""
    from datasets import Dataset
    from peft import get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    marks = {}

    def reward(completion_ids, **_):
        marks["sampled"], marks["tokens"] = now(), sum(map(len, completion_ids))
        return work.rewards(len(completion_ids))

    class Stopwatch(TrainerCallback):
        def on_step_begin(self, *_, **__):
            marks["started"] = now()

        def on_step_end(self, *_, **__):
            marks["figures"] = figures(marks["started"], marks["sampled"], marks["tokens"])

    base = AutoModelForCausalLM.from_pretrained(work.model, dtype=work.dtype, attn_implementation="sdpa")
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            output_dir=folder,
            use_cpu=work.device == "cpu",
            bf16=False,  # the weights are in the working dtype already, and autocast only adds casts
            gradient_checkpointing=False,
            per_device_train_batch_size=work.micro_batch,
            gradient_accumulation_steps=len(work.prompts) * work.group_size // work.micro_batch,
            num_generations=work.group_size,
            max_completion_length=work.max_new_tokens,
            epsilon_high=0.28,
            beta=0.0,
            learning_rate=LEARNING_RATE,
            max_steps=1,
            logging_strategy="no",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **sampling,
        )
        trainer = GRPOTrainer(
            model=get_peft_model(base, lora_config(), autocast_adapter_dtype=False),
            reward_funcs=reward,
            args=config,
            train_dataset=Dataset.from_list(
                [{"prompt": [{"role": "user", "content": p}]} for p in work.prompts]
            ),
            processing_class=AutoTokenizer.from_pretrained(work.model, padding_side="left"),
            callbacks=[Stopwatch()],
        )
        generate, end_token = trainer.model.generate, trainer.processing_class.eos_token_id
        while True:
            trainer.model.generate = partial(generate, **work.keeping_lengths(end_token))
            trainer.train()
            yield marks["figures"]


def vllm(work):
    """Sampling only, with no adapter and no log-probabilities: the least that vLLM could be asked to do."""
    os.environ.update(VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1", VLLM_CPU_KVCACHE_SPACE="1")
    os.environ.update(VLLM_CPU_OMP_THREADS_BIND="nobind", OMP_NUM_THREADS=str(work.threads))
    from vllm import LLM, SamplingParams

    engine = LLM(
        work.model, dtype=work.dtype, enforce_eager=True, max_model_len=2048, generation_config="vllm"
    )
    prompts = [{"prompt_token_ids": prompt} for prompt in work.encoded(engine.get_tokenizer())]
    parameters = SamplingParams(n=work.group_size, max_tokens=work.max_new_tokens, detokenize=False)
    while True:
        engine.reset_prefix_cache()  # a new round has new questions, and new weights
        started, asked = now(), prompts
        if work.lengths:
            asked = [prompt for prompt in prompts for _ in range(work.group_size)]
            parameters = [
                SamplingParams(max_tokens=one, ignore_eos=True, detokenize=False) for one in work.lengths
            ]
        results = engine.generate(asked, parameters, use_tqdm=False)
        tokens = sum(len(output.token_ids) for result in results for output in result.outputs)
        yield figures(started, now(), tokens)


def llama_cpp(work):
    """Sampling only, as for vLLM. A group shares its prompt's cache, and a finished row leaves the batch."""
    import llama_cpp as llama
    from transformers import AutoTokenizer

    tokenizer, size = AutoTokenizer.from_pretrained(work.model), work.group_size
    prompts, settings = work.encoded(tokenizer), llama.llama_context_default_params()
    settings.n_seq_max, settings.n_threads, settings.n_threads_batch = (
        len(prompts) * size,
        *[work.threads] * 2,
    )
    settings.n_ctx = settings.n_seq_max * (max(map(len, prompts)) + work.max_new_tokens)
    settings.kv_unified, settings.flash_attn_type = True, 1  # the fastest of the four pairs, on a CPU
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(work.gguf.encode(), llama.llama_model_default_params())
    context, batch = llama.llama_init_from_model(model, settings), llama.llama_batch_init(2048, 0, 1)
    memory, sampler = llama.llama_get_memory(context), llama.llama_sampler_init_dist(0)

    def decode(entries):
        batch.n_tokens = len(entries)
        for at, (row, position, token, wants_logits) in enumerate(entries):
            batch.token[at], batch.pos[at], batch.logits[at] = token, position, wants_logits
            batch.n_seq_id[at], batch.seq_id[at][0] = 1, row
        assert llama.llama_decode(context, batch) == 0

    def is_done(row, tokens):
        if work.lengths:
            return len(tokens) == work.lengths[row]
        return len(tokens) == work.max_new_tokens or tokens[-1] == tokenizer.eos_token_id

    while True:
        started, drawn = now(), []
        llama.llama_memory_clear(memory, False)
        for prompt in prompts:
            first = len(drawn)
            decode([(first, at, token, at == len(prompt) - 1) for at, token in enumerate(prompt)])
            drawn += [[llama.llama_sampler_sample(sampler, context, -1)] for _ in range(size)]
            for row in range(first + 1, len(drawn)):
                llama.llama_memory_seq_cp(memory, first, row, -1, -1)
        rows = range(len(drawn))
        while rows := [row for row in rows if not is_done(row, drawn[row])]:
            decode(
                [(row, len(prompts[row // size]) + len(drawn[row]) - 1, drawn[row][-1], True) for row in rows]
            )
            for at, row in enumerate(rows):
                drawn[row].append(llama.llama_sampler_sample(sampler, context, at))
        yield figures(started, now(), sum(map(len, drawn)))
