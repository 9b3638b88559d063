"""Pictures of a data set."""

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.channels.links import Links
from csifeed.channels.profiles import Profiles
from csifeed.studies.reporting.plots import STYLE


def profile_figure(channels: Channels | Links) -> Figure:
    """Beams, delays, gains and eigenvalues; then the two correlations of SCEnet's Fig. 1."""
    profiles = Profiles.of(channels)
    with matplotlib.rc_context(STYLE):
        figure = Figure((12, 6.6), layout="constrained")
        (beams, delays, gains), (eigenvalues, across, along) = figure.subplots(2, 3)
        figure.suptitle(f"{len(channels)} {channels.layout}")
        rows, columns = profiles.beams.shape
        if rows == 1:
            beams.plot(_centred(columns), _decibels(profiles.beams[0]), ".-")
            beams.set(ylabel="Mean power (dB)")
        else:
            mesh = beams.pcolormesh(_centred(columns), _centred(rows), _decibels(profiles.beams))
            figure.colorbar(mesh, label="Mean power (dB)")
            beams.set(ylabel="Vertical DFT beam (index)")
            beams.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
        beams.set(title="Beam profile", xlabel="Horizontal DFT beam (index)")
        delays.plot(_centred(len(profiles.delays)), _decibels(profiles.delays), ".-")
        delays.set(title="Delay profile", xlabel="Delay (taps)", ylabel="Mean power (dB)")
        gains.hist(profiles.gains_db.numpy(), bins=40, range=_span(profiles.gains_db))
        gains.set(title="Gain spread before scaling", xlabel="Power about the median (dB)")
        gains.set(ylabel="Channels (count)")
        places = np.arange(1, len(profiles.eigenvalues) + 1)
        eigenvalues.plot(places, _decibels(profiles.eigenvalues), ".-")
        eigenvalues.set(title="Eigenvalues over antennas", ylabel="Share of the power (dB)")
        eigenvalues.set(xlabel="Eigenvalue, strongest first (index)")
        _correlations(figure, across, along, profiles)
        for axis in (beams.xaxis, eigenvalues.xaxis, across.xaxis, across.yaxis):
            axis.set_major_locator(MaxNLocator("auto", integer=True))
        if channels.layout.subcarriers == 1:
            for plot in (delays, along):
                plot.clear()
                plot.set_axis_off()
                plot.text(0.5, 0.5, "One subcarrier: no delays", ha="center", color="grey")
    return figure


def _correlations(figure: Figure, across: Axes, along: Axes, profiles: Profiles) -> None:
    image = across.imshow(profiles.beam_correlation.numpy(), vmin=0, vmax=1, aspect="auto")
    figure.colorbar(image, label="Correlation (0 to 1)")
    across.set(title="Correlation between beams", xlabel="Beam (index)", ylabel="Beam (index)")
    across.grid(False)
    along.plot(profiles.delay_correlation[:, :32].T.numpy(), ".-", linewidth=0.6, markersize=2)
    along.set(title="Antennas' taps against tap 0", xlabel="Delay (taps)")
    along.set(ylabel="Correlation (0 to 1)", ylim=(0, 1.05))


def _centred(count: int) -> np.ndarray:
    return np.arange(count) - count // 2


def _decibels(powers: Tensor) -> np.ndarray:
    return 10 * np.log10(powers.numpy().clip(1e-8))


def _span(values: Tensor) -> tuple[float, float]:
    return min(values.min().item(), -1), max(values.max().item(), 1)
