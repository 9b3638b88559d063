"""The state of a running fit, kept on disk so that a killed run can go on."""

import hashlib
import time
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from csifeed.errors import CsifeedError
from csifeed.storage.formats import CHECKPOINT
from csifeed.storage.tensor_file import read_tensors, write_tensors

SECONDS_BETWEEN = 10.0


@dataclass
class FitState:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    generator: torch.Generator
    step: int = 0
    progress: float = 0.0
    validations: int = 0
    best_loss: float = float("inf")
    seconds: float = 0.0
    errors_db: list[tuple[int, float]] = field(default_factory=list)  # by step
    best_weights: dict[str, Tensor] = field(default_factory=dict)


class Checkpoint:
    """One stage's file in `folder`; with no folder, nothing is kept."""

    _NUMBERS = ("step", "progress", "validations", "best_loss", "seconds", "errors_db")

    def __init__(self, folder: Path | None, stage: str) -> None:
        name = f"{hashlib.sha256(stage.encode()).hexdigest()[:16]}.safetensors"
        self._path = None if folder is None else folder / name
        self._saved = time.monotonic()

    def save(self, state: FitState, now: bool = False) -> None:
        if self._path is None or not (now or time.monotonic() - self._saved > SECONDS_BETWEEN):
            return
        sections = {
            "model": state.model.state_dict(),
            "best": state.best_weights,
            "random": {"batches": state.generator.get_state(), "global": torch.get_rng_state()},
            **state.optimizer.state_dict()["state"],
        }
        tensors = {f"{s}/{name}": t for s, part in sections.items() for name, t in part.items()}
        header = {name: getattr(state, name) for name in self._NUMBERS}
        write_tensors(self._path, CHECKPOINT, header, tensors, force=True)
        self._saved = time.monotonic()

    def restore(self, state: FitState) -> bool:
        if self._path is None or not self._path.exists():
            return False
        try:
            header, tensors = read_tensors(self._path, CHECKPOINT)
        except CsifeedError:  # a damaged one only costs the stage's progress
            return False
        sections: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            section, name = key.split("/", 1)
            sections.setdefault(section, {})[name] = tensor
        state.model.load_state_dict(sections["model"])
        state.best_weights = sections["best"]
        state.generator.set_state(sections["random"]["batches"])
        torch.set_rng_state(sections["random"]["global"])
        moments = {int(index): part for index, part in sections.items() if index.isdigit()}
        state.optimizer.load_state_dict(state.optimizer.state_dict() | {"state": moments})
        for name in self._NUMBERS:
            setattr(state, name, header[name])
        return True
