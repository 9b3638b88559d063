"""CSI feedback for FDD massive MIMO: channels -> bits -> belief -> precoder -> sum-rate."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from csifeed import precoding as precoding
    from csifeed.array import Array as Array
    from csifeed.belief import Belief as Belief
    from csifeed.cell.drops import Drops as Drops
    from csifeed.cell.drops import drop_users as drop_users
    from csifeed.channels.cost2100 import cost2100_rho as cost2100_rho
    from csifeed.channels.dataset import Channels as Channels
    from csifeed.channels.links import Links as Links
    from csifeed.channels.readers.link_loading import load_links as load_links
    from csifeed.channels.readers.loading import load_channels as load_channels
    from csifeed.channels.simulation.drawing import simulate as simulate
    from csifeed.channels.simulation.drawing import simulate_links as simulate_links
    from csifeed.coding.codeword_quantizers import Quantizer as Quantizer
    from csifeed.coding.codeword_quantizers import UniformQuantizer as UniformQuantizer
    from csifeed.coding.codeword_quantizers import VectorQuantizer as VectorQuantizer
    from csifeed.errors import CsifeedError as CsifeedError
    from csifeed.handover.exchange import Exchange as Exchange
    from csifeed.handover.export import export as export
    from csifeed.handover.report_file import ReportFile as ReportFile
    from csifeed.links.feedback import Feedback as Feedback
    from csifeed.metrics import cosine_similarity as cosine_similarity
    from csifeed.metrics import irc_sinrs as irc_sinrs
    from csifeed.metrics import irc_sum_rate as irc_sum_rate
    from csifeed.metrics import nmse_db as nmse_db
    from csifeed.metrics import sgcs as sgcs
    from csifeed.metrics import sum_rate as sum_rate
    from csifeed.models.contract import check_contract as check_contract
    from csifeed.models.factory import load_scheme as load_scheme
    from csifeed.models.factory import train as train
    from csifeed.models.parts import Station as Station
    from csifeed.models.parts import Terminal as Terminal
    from csifeed.schemes.base import Scheme as Scheme
    from csifeed.schemes.base import Settings as Settings
    from csifeed.schemes.calibration import with_covariance as with_covariance
    from csifeed.schemes.networks.autoencoder import autoencoder as autoencoder
    from csifeed.studies.results import Results as Results
    from csifeed.studies.running.runner import run_study as run_study
    from csifeed.studies.scoring.evaluation import evaluate as evaluate
    from csifeed.studies.scoring.reconstruction import Reconstruction as Reconstruction
    from csifeed.studies.scoring.throughput import throughput as throughput

# Names load on first use, which keeps torch out of `csifeed --help`.
_HOMES = {
    "Array": "array",
    "Belief": "belief",
    "Channels": "channels.dataset",
    "CsifeedError": "errors",
    "Drops": "cell.drops",
    "Exchange": "handover.exchange",
    "Feedback": "links.feedback",
    "Links": "channels.links",
    "simulate_links": "channels.simulation.drawing",
    "load_links": "channels.readers.link_loading",
    "Quantizer": "coding.codeword_quantizers",
    "Reconstruction": "studies.scoring.reconstruction",
    "ReportFile": "handover.report_file",
    "Results": "studies.results",
    "Scheme": "schemes.base",
    "Settings": "schemes.base",
    "Station": "models.parts",
    "Terminal": "models.parts",
    "UniformQuantizer": "coding.codeword_quantizers",
    "VectorQuantizer": "coding.codeword_quantizers",
    "autoencoder": "schemes.networks.autoencoder",
    "check_contract": "models.contract",
    "cosine_similarity": "metrics",
    "cost2100_rho": "channels.cost2100",
    "drop_users": "cell.drops",
    "evaluate": "studies.scoring.evaluation",
    "export": "handover.export",
    "irc_sinrs": "metrics",
    "irc_sum_rate": "metrics",
    "load_channels": "channels.readers.loading",
    "load_scheme": "models.factory",
    "nmse_db": "metrics",
    "run_study": "studies.running.runner",
    "sgcs": "metrics",
    "simulate": "channels.simulation.drawing",
    "sum_rate": "metrics",
    "throughput": "studies.scoring.throughput",
    "with_covariance": "schemes.calibration",
    "train": "models.factory",
}
__all__ = [*_HOMES, "precoding"]


def __getattr__(name: str) -> Any:
    if name == "precoding":
        return import_module("csifeed.precoding")
    if name == "__version__":
        return import_module("importlib.metadata").version("csifeed")
    if name not in _HOMES:
        raise AttributeError(f"module 'csifeed' has no attribute {name!r}")
    return getattr(import_module(f"csifeed.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
