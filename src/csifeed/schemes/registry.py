"""Scheme names. Other packages add theirs through the entry-point group `csifeed.schemes`."""

from importlib.metadata import EntryPoint, entry_points

from csifeed.errors import CsifeedError, unknown
from csifeed.schemes.base import Scheme

GROUP = "csifeed.schemes"

BUILT_IN = {
    "tap-mixture": "mixtures.taps.scheme:TapMixture",
    "pilot-mixture": "mixtures.few_pilots.scheme:PilotMixture",
    "vqvae-s": "networks.vqvae.schemes:StatisticalVqVae",
    "vqvae-i": "networks.vqvae.schemes:InstantaneousVqVae",
    "ae": "networks.vqvae.schemes:FloatAutoencoder",
    "dft": "classical.dft:DftCodebook",
    "scenet": "networks.codewords.scenet:SceNet",
    "scenet-dense": "networks.codewords.scenet:DenseSceNet",
    "csinet-sm": "networks.codewords.multirate:SerialCsiNet",
    "csinet-pm": "networks.codewords.multirate:ParallelCsiNet",
    "csinet": "networks.codewords.single_rate:CsiNet",
    "crnet": "networks.codewords.single_rate:CrNet",
    "transformer": "networks.codewords.transformer:Transformer",
    "pca": "classical.pca:PrincipalComponents",
    "lloyd": "classical.lloyd:LloydCodebook",
    "type1": "nr.type1:Type1",
    "etype2": "nr.etype2:EnhancedType2",
}

_registered: dict[str, type[Scheme]] = {}


def register(scheme: type[Scheme]) -> type[Scheme]:
    """Make a scheme known by its name in this process."""
    if scheme.name in BUILT_IN:
        raise CsifeedError(f"the name {scheme.name!r} belongs to a built-in scheme")
    _registered[scheme.name] = scheme
    return scheme


def scheme_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *entry_points(group=GROUP).names, *_registered]))


def scheme_class(name: str) -> type[Scheme]:
    if name in BUILT_IN:
        return EntryPoint(name, f"csifeed.schemes.{BUILT_IN[name]}", GROUP).load()
    if name in _registered:
        return _registered[name]
    for entry in entry_points(group=GROUP, name=name):
        scheme = entry.load()
        if not (isinstance(scheme, type) and issubclass(scheme, Scheme) and scheme.name == name):
            raise CsifeedError(f"the entry point {entry.value} is not a scheme named {name!r}")
        return scheme
    raise unknown("scheme", name, scheme_names())
