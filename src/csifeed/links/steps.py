"""One slot at each end, on checked tensors with a row for each link."""

import torch
from torch import Tensor

from csifeed.links.accuracy import Accuracy
from csifeed.links.coder import RowCoder
from csifeed.links.state import State, chosen, packed, part_of
from csifeed.schemes.base import Covariance


def cold_terminal(coder: RowCoder, links: int, device: torch.device) -> State:
    """It keeps the memory that the station is known to have, and that after the last report."""
    cold, mark = coder.cold_memory(links), torch.ones(links, dtype=torch.bool, device=device)
    return {"terminal": mark} | packed(known=cold, sent=cold)


def cold_station(coder: RowCoder, links: int, bits: int, device: torch.device) -> State:
    """It keeps the last report that arrived, its age, and the memory before and after it."""
    cold, mark = coder.cold_memory(links), torch.ones(links, dtype=torch.bool, device=device)
    none = {"report": mark.new_zeros(links, bits), "age": -mark.long()}
    return {"station": mark, **none} | packed(before=cold, after=cold)


def send(
    coder: RowCoder, rows: Tensor, state: State, bits: int, arrived: Tensor
) -> tuple[Tensor, State]:
    """`arrived` is about the previous report."""
    known = chosen(arrived, part_of(state, "sent"), part_of(state, "known"))
    report = coder.encode(rows, bits, known)
    report = torch.nn.functional.pad(report, (0, bits - report.shape[1]))
    sent = coder.decode(report, known).memory if known else known
    return report, {"terminal": state["terminal"]} | packed(known=known, sent=sent)


def receive(
    coder: RowCoder,
    accuracy: Accuracy,
    report: Tensor,
    state: State,
    snr_db: float | Tensor | None,
    arrived: Tensor,
) -> tuple[Tensor, Covariance, State]:
    """After a loss, the last report that arrived is decoded again, and counts as older."""
    report = report.where(arrived[:, None], state["report"])
    ages = torch.where(arrived, 0, state["age"] + (state["age"] >= 0))
    before = chosen(arrived, part_of(state, "after"), part_of(state, "before"))
    decoded = coder.decode(report, before)
    after = chosen(arrived, decoded.memory, part_of(state, "after"))
    mean, covariance = accuracy.widened(decoded, report.shape[1], snr_db, ages)
    kept = {"station": state["station"], "report": report, "age": ages}
    return mean, covariance, kept | packed(before=before, after=after)
