"""What an end keeps between slots, as one flat dictionary that any tensor library can save."""

import torch
from torch import Tensor

from csifeed.links.coder import Memory

State = dict[str, Tensor]


def packed(**memories: Memory) -> State:
    """Each tensor is a copy, since safetensors refuses shared ones."""
    return {
        f"{part}.{name}": tensor.clone(memory_format=torch.contiguous_format)
        for part, memory in memories.items()
        for name, tensor in memory.items()
    }


def part_of(state: State, part: str) -> Memory:
    names = (name for name in state if name.startswith(f"{part}."))
    return {name.removeprefix(f"{part}."): state[name] for name in names}


def chosen(mask: Tensor, first: Memory, second: Memory) -> Memory:
    """`first` for the links in `mask`, and `second` for the others."""
    return {
        name: tensor.where(mask.view(-1, *[1] * (tensor.ndim - 1)), second[name])
        for name, tensor in first.items()
    }
