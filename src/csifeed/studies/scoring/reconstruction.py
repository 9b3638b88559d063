"""Estimates of the test channels that were made outside csifeed."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from csifeed.arguments import checked
from csifeed.belief import UpTo
from csifeed.channels import cost2100
from csifeed.channels.dataset import Channels
from csifeed.channels.file_form import FileForm, kept_rows
from csifeed.channels.levels import gains_db
from csifeed.channels.links import Links
from csifeed.channels.readers.containers import variables_of
from csifeed.channels.readers.interpretation import chosen_values
from csifeed.errors import CsifeedError
from csifeed.links.settings import LinkSettings
from csifeed.storage.atomic import PathLike
from csifeed.tensors import (
    TINY,
    TensorLike,
    as_complex,
    as_tensor,
    identity_like,
    rows_per_batch,
    trace,
)

# No estimator's typical output is this far from the level of the truth.
FARTHEST_LEVEL_DB = 20.0


@dataclass(frozen=True)
class Reconstruction:
    """Estimates that `evaluate` scores beside schemes. It sees no report, and marks `bits` so.

    Args:
        mean: `[sample, antenna, subcarrier]`, in the order and on the scale of the test set's `h`.
            For estimates in the terms of the data's own file, use `of_raw` or `load`.
            For links it has the shape of their `h`, or is `[link, slot, layer, antenna, subband]`.
        bits: The length of a report, as declared.
        label: The name in tables.
        up_to: What the estimates leave out, as in `Belief`.
        covariance: Of the errors, for the robust precoders: `[sample, antenna, antenna]`, or
            `[sample, subcarrier, antenna, antenna]`. For layers, `[link, slot, layer]` takes the
            place of `[sample]`.

    Example:
        >>> results = cf.evaluate(cf.Reconstruction(0.9 * test.h, bits=64), test)
        >>> round(results.points[0].metrics["nmse_db"].mean)
        -20
    """

    mean: TensorLike
    bits: int
    label: str = "reconstruction"
    up_to: UpTo = "nothing"
    covariance: TensorLike | None = None

    def __post_init__(self) -> None:
        _check_fields(self.bits, self.label, self.up_to)

    @classmethod
    @checked
    def of_raw(
        cls, values: TensorLike, test: Channels | Links, bits: int, label: str = "reconstruction"
    ) -> Self:
        """From estimates as the file of `test` holds its channels. They get the same import.

        They have that file's shape, or else are complex `[sample, antenna, subcarrier]`. The rows
        that were left out may be there or not. Estimates of links have the axes of `mean`, and the
        file's antenna order and conjugation.
        """
        array = as_tensor(values).numpy(force=True)
        if isinstance(test, Links):
            return cls(_of_raw_links(array, test, label), bits, label)
        form = _form_of(array, test, label)
        h = form.channels(array)
        h = h if len(h) == len(test) else h[kept_rows(test.left_out, len(h))]
        return cls(h * test.factors.to(h.real)[:, None, None], bits, label)

    @classmethod
    @checked
    def load(
        cls, path: PathLike, test: Channels | Links, bits: int, variable: str | None = None
    ) -> Self:
        """`of_raw` for a .mat, .npy, .npz or HDF5 file. `variable` is as in `load_channels`."""
        names = tuple(name.strip() for name in variable.split(",")) if variable else None
        with variables_of(Path(path)) as variables:
            try:
                values, _ = chosen_values(
                    variables, names if set(names or ()) <= set(variables) else None
                )
                return cls.of_raw(values, test, bits, Path(path).stem)
            except CsifeedError as error:
                raise CsifeedError(f"{path}: {error}") from error

    def link_estimates(self, test: Links) -> tuple[Tensor, LinkSettings]:
        """`mean`, and whether it holds channels or layers."""
        h, layout = as_complex(self.mean).detach().cpu().to(torch.complex64), test.layout
        if h.shape == (len(test), *layout.shape) and self.up_to != "subband-scale":
            self._check_level(h, test)
            return h, LinkSettings(target="channel")
        expected = len(test), layout.slots, *layout.of_layers.shape
        if h.ndim != 5 or h.shape[:2] + h.shape[3:] != expected:
            raise CsifeedError(
                f"{self.label} has the shape {tuple(h.shape)}; it needs that of the links, or "
                "({}, {}, layers, {}, {})".format(*expected)
            )
        return h, LinkSettings(rank=h.shape[2])

    def estimates(self, test: Channels) -> Tensor:
        """`mean`, if it has the shape and the level of `test`."""
        h = as_complex(self.mean).detach().cpu()
        h = h[..., None] if h.ndim == 2 else h
        if len(test.left_out) and h.shape[:1] == (test.form.rows,):
            h = h[kept_rows(test.left_out, len(h))]
        if h.shape != (len(test), *test.layout.shape):
            raise CsifeedError(
                f"{self.label} has the shape {tuple(h.shape)}, and the test set "
                f"{(len(test), *test.layout.shape)}"
            )
        self._check_level(h, test)
        return h.to(torch.complex64)

    def errors(self, mean: Tensor) -> Tensor | None:
        """`covariance`, with an axis for the subcarriers of these checked estimates."""
        if self.covariance is None:
            return None
        given = as_complex(self.covariance).detach().cpu().to(torch.complex64)
        *leading, antennas, subcarriers = mean.shape
        shapes = (*leading, antennas, antennas), (*leading, subcarriers, antennas, antennas)
        if given.shape not in shapes:
            raise CsifeedError(
                f"the covariance of {self.label} has the shape {tuple(given.shape)}, not "
                f"{shapes[0]} or {shapes[1]}"
            )
        for batch in given.flatten(0, -3).split(rows_per_batch(antennas**2)):
            margin = 1e-4 * trace(batch).abs()[:, None, None] + TINY
            hermitian = ((batch - batch.mH).abs() <= margin).all()
            if (
                not hermitian
                or torch.linalg.cholesky_ex(batch + margin * identity_like(batch)).info.any()
            ):
                raise CsifeedError(f"the covariance of {self.label} is not Hermitian and positive")
        return (given.unsqueeze(-3) if given.shape == shapes[0] else given).expand(shapes[1])

    def _check_level(self, h: Tensor, test: Channels | Links) -> None:
        off_db = (gains_db(h).median() - gains_db(test.probe()).median()).item()
        if (
            test.kind == "channel"
            and self.up_to != "subband-scale"
            and abs(off_db) > FARTHEST_LEVEL_DB
        ):
            raise CsifeedError(
                f"{self.label} lies {off_db:+.0f} dB from the level of the test channels. "
                "Estimates in a file, or for Reconstruction.of_raw, have the raw scale, and others "
                "that of test.h"
            )


@checked
def _check_fields(bits: int, label: str, up_to: UpTo) -> None:
    if bits < 1:
        raise CsifeedError(f"a report has at least 1 bit, not {bits}")


def _of_raw_links(values: np.ndarray, test: Links, label: str) -> Tensor:
    if (
        values.ndim != 5
        or values.shape[3] != test.array.antennas
        or len(values) not in (len(test), test.form.rows)
    ):
        raise CsifeedError(
            f"{label} {values.shape} is not [link, slot, layer or receiver, antenna, frequency]"
        )
    form = FileForm.ours(math.prod(values.shape[:3]), test.array, values.shape[4])
    h = form.replace(**test.conventions).channels(values).reshape(values.shape)
    h = h if len(h) == len(test) else h[kept_rows(test.left_out, len(h))]
    return h * test.factors.to(h.real).view(-1, 1, 1, 1, 1)


def _form_of(values: np.ndarray, test: Channels, label: str) -> FileForm:
    own = test.form
    parts = (
        make(rows) for make in (own.of_rows, own.on_our_axes) for rows in (own.rows, len(test))
    )
    for form in (own, *parts):
        shapes = _squeezed(form.shape), _squeezed(form.stored_shape)
        if _squeezed(values.shape) in shapes and np.iscomplexobj(values) != (
            "complex" in form.axes
        ):
            if form.packing == "cost2100":
                return form.replace(offset=cost2100.offset_of(values))
            return form
    raise CsifeedError(
        f"{label} is {values.dtype} {values.shape}; it needs the shape of the test file, "
        f"{own.stored_shape}, or complex {(len(test), *test.layout.shape)}"
    )


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)
