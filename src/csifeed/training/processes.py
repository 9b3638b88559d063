"""Data-parallel training across the processes that `torchrun` starts. Alone, all is a no-op."""

import atexit
import os
from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor


def join(device: torch.device) -> torch.device:
    """Join torchrun's process group, if there is one, and return this process's device."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "LOCAL_RANK" not in os.environ:
        return device
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    if not dist.is_initialized():
        dist.init_process_group()
        atexit.register(dist.destroy_process_group)
    return device


def _parallel() -> bool:
    return dist.is_available() and dist.is_initialized()


def process_number() -> int:
    return dist.get_rank() if _parallel() else 0


def share(batch_size: int) -> int:
    """This process's part of a batch."""
    return max(2, batch_size // dist.get_world_size()) if _parallel() else batch_size


def agreed(value: float) -> float:
    """The first process's `value`, so that all take the same turn."""
    values = [value]
    if _parallel():
        dist.broadcast_object_list(values)
    return values[0]


def copy_from_first(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors if _parallel() else ():
        shared = tensor.detach().resolve_conj().contiguous()
        dist.broadcast(shared, 0)
        tensor.detach().copy_(shared)


def average_gradients(parameters: Iterable[Tensor]) -> None:
    if not _parallel():
        return
    gradients = [p.grad for p in parameters if p.grad is not None]
    flat = torch.cat([gradient.flatten() for gradient in gradients]) / dist.get_world_size()
    dist.all_reduce(flat)
    for gradient, part in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
        gradient.copy_(part.view_as(gradient))
