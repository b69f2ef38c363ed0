"""Data-parallel training: each trainer takes a share of the batch, and all apply the summed gradient."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.distributed as dist

from swarmnode.errors import SwarmnodeError
from swarmnode.model.loading import is_out_of_memory
from swarmnode.trainer.packing import Samples
from swarmnode.trainer.trainer import ModelTrainer
from swarmnode.types import TrainStep, UpdateReport


def init_process_group(device: str, store: str, rank: int, count: int) -> None:
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, Path(store).as_uri(), rank=rank, world_size=count)


class DataParallelTrainer(ModelTrainer):
    def _train(self, groups: Sequence[Samples], step: TrainStep) -> UpdateReport:
        try:
            return super()._train(groups, step)
        except (MemoryError, RuntimeError) as error:
            if is_out_of_memory(error):  # one trainer cannot retry while the others continue
                raise SwarmnodeError("A trainer's device filled up.", "Set a lower --max-memory.") from None
            raise

    def _micro_batches(self, groups: Sequence[Samples]) -> list[tuple[Samples, bool]]:
        shares: list[list[Samples]] = [[] for _ in range(dist.get_world_size())]
        for group in sorted(groups, key=self._runner.cost, reverse=True):
            min(shares, key=lambda share: sum(map(self._runner.cost, share))).append(group)
        batches = super()._micro_batches(shares[dist.get_rank()])
        if not self._model.plan.sharded:
            return batches
        # Each forward pass gathers weights from every trainer, so all must run the same number of passes.
        most = torch.tensor(len(batches), device=self._model.plan.device)
        dist.all_reduce(most, dist.ReduceOp.MAX)
        return batches + [(groups[0][:1], False)] * (int(most) - len(batches))

    def _sum_over_trainers(self, *figures: dict[str, float]) -> None:
        parameters = list(self._model.trainable.values())
        for parameter in parameters:
            parameter.grad = (
                torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.contiguous()
            )
        for sent in [dist.all_reduce(parameter.grad, async_op=True) for parameter in parameters]:
            sent.wait()
        for sums in figures:
            everyones: list[dict[str, float]] = [{}] * dist.get_world_size()
            dist.all_gather_object(everyones, dict(sums))
            totals = Counter[str]()
            for one in everyones:
                totals.update(one)
            sums.update(totals)
