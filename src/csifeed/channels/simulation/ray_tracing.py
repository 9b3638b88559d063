"""Site-specific channels from Sionna RT."""

import logging
import math
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import torch
from torch import Tensor

from csifeed.channels.simulation.motion import Motion
from csifeed.channels.simulation.presets import Site
from csifeed.channels.simulation.sionna_source import TERMINAL_HEIGHT_M, ring_positions
from csifeed.errors import CsifeedError, unknown
from csifeed.storage.memory import check_fits
from csifeed.tensors import own_random_streams, seeded
from csifeed.training.progress import progress_bar

log = logging.getLogger(__name__)

USERS_AT_ONCE = 100
OLDEST_LLVM = 16
_PROBE = """
import drjit
print(99 if drjit.has_backend(drjit.JitBackend.CUDA) else drjit.detail.llvm_version()[0])
"""


def trace_links(site: Site, motion: Motion, samples: int, generator: torch.Generator) -> Tensor:
    """Raw `[sample, slot, receiver, antenna, subcarrier]`.

    Users are dropped on the ground, outdoors, until `samples` of them have a path.
    """
    rows = samples * motion.slots * site.terminal_array.antennas
    check_fits(16 * rows * site.array.antennas * site.subcarriers, f"{samples} channels")
    _check_backend()
    with own_random_streams():
        from sionna import rt
    scene = _load_scene(rt, site)
    solver, dropped = rt.PathSolver(deterministic=True), 0
    found: list[np.ndarray] = []
    with progress_bar(f"tracing {site.scene}") as advance:
        while (done := sum(map(len, found))) < samples:
            if dropped >= 5 * USERS_AT_ONCE and done < dropped / 100:
                raise CsifeedError(f"only {done} of {dropped} users have a path; check `station`")
            positions = _on_ground(scene, site, generator)
            outdoors = torch.zeros(len(positions), dtype=torch.bool)
            velocities = motion.velocities(outdoors, seeded(generator.initial_seed(), dropped))
            for number, position in enumerate(positions.tolist()):
                velocity = velocities[number].tolist()
                scene.add(rt.Receiver(f"user-{number}", position, velocity=velocity))
            if len(positions):
                # Without refraction no ray enters a building, so users inside one drop out.
                paths = solver(scene, site.max_depth, samples_per_src=site.rays, refraction=False)
                h = paths.cfr(
                    site.frequencies.float().numpy(),
                    sampling_frequency=1000 / motion.period_ms,
                    num_time_steps=motion.slots,
                    out_type="numpy",
                )
                h = np.moveaxis(h[:, :, 0], 3, 1)
                found.append(h[h.any((1, 2, 3, 4))])
            for name in list(scene.receivers):
                scene.remove(name)
            dropped += USERS_AT_ONCE
            advance(done / samples)
    log.info("left out %d of %d users that have no path", dropped - done, dropped)
    return torch.from_numpy(np.concat(found)[:samples])


def _check_backend() -> None:
    """Dr.Jit aborts the process on an old LLVM, so ask another process first."""
    if find_spec("mitsuba") is None:
        raise CsifeedError("ray tracing needs csifeed's extra `rt`")
    probe = subprocess.run(
        [sys.executable, "-c", _PROBE], capture_output=True, text=True, check=False
    )
    version = int(probe.stdout.split()[-1]) if probe.returncode == 0 else -1
    if version < OLDEST_LLVM:
        found = version if version > 0 else "none"
        raise CsifeedError(
            f"ray tracing needs LLVM {OLDEST_LLVM} or newer, and found {found}; install it "
            "(Debian: apt install libllvm19), and set DRJIT_LIBLLVM_PATH if it is not found"
        )


def _load_scene(rt: Any, site: Site) -> Any:
    bundled = {path.stem: path for path in Path(rt.__file__).parent.glob("scenes/*/*.xml")}
    path = bundled.get(site.scene, Path(site.scene))
    if not path.is_file():
        raise unknown("scene or scene file", site.scene, sorted(bundled))
    try:
        _refuse_plugins(path)
        scene = rt.load_scene(str(path))
        scene.frequency = site.carrier_hz
    except (RuntimeError, ValueError, ElementTree.ParseError) as error:
        raise CsifeedError(f"cannot use the scene {path}: {error}") from error
    scene.tx_array = rt.PlanarArray(
        num_rows=site.array.rows,
        num_cols=site.array.columns,
        vertical_spacing=site.row_spacing,
        horizontal_spacing=site.column_spacing,
        pattern={"omni": "iso", "38.901": "tr38901"}[site.element],
        polarization="cross" if site.array.polarizations == 2 else "V",
    )
    scene.rx_array = rt.PlanarArray(
        num_rows=site.terminal_array.rows,
        num_cols=site.terminal_array.columns,
        pattern="iso",
        polarization="VH" if site.terminal_array.polarizations == 2 else "V",
    )
    orientation = [math.radians(site.bearing_deg), math.radians(site.tilt_deg), 0.0]
    scene.add(rt.Transmitter("station", list(site.station), orientation))
    return scene


def _refuse_plugins(path: Path) -> None:
    """Mitsuba would load native code for a type from any `plugins` folder on its search path."""
    nodes = list(ElementTree.parse(path).iter())
    redirects = any(
        n.tag in ("path", "include") or {"/", "\\", "$"} & set(n.get("type", "")) for n in nodes
    )
    if redirects or (path.parent / "plugins").exists():
        raise ValueError(
            "it has <path> or <include> tags, or plugins of its own, which can run code"
        )


def _on_ground(scene: Any, site: Site, generator: torch.Generator) -> Tensor:
    """Positions above the scene's lowest surface; those beyond its edge are left out."""
    import mitsuba as mi

    offsets = ring_positions(
        site, torch.rand(2, USERS_AT_ONCE, generator=generator), site.bearing_deg
    )
    x, y = (offsets + torch.tensor(site.station[:2])).T
    below = scene.mi_scene.bbox().min.z - 1
    upward = mi.Ray3f(mi.Point3f(x.numpy(), y.numpy(), below), mi.Vector3f(0, 0, 1))
    rise = torch.from_numpy(scene.mi_scene.ray_intersect(upward).t.numpy())
    return torch.stack([x, y, below + rise + TERMINAL_HEIGHT_M], 1)[rise.isfinite()]
