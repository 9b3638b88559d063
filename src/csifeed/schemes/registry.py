"""Scheme names: ours, those of any subclass, and those of the entry points `csifeed.schemes`."""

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
    "reference-net": "networks.codewords.reference:ReferenceNet",
    "pca": "classical.pca:PrincipalComponents",
    "lloyd": "classical.lloyd:LloydCodebook",
    "type1": "nr.type1:Type1",
    "etype2": "nr.etype2:EnhancedType2",
}
# Those that files hold, but that nobody trains.
JOINED = {"pair": "pair:Pair"}


def check_name(name: str) -> None:
    if name in BUILT_IN | JOINED:
        raise CsifeedError(f"the name {name!r} belongs to a built-in scheme")


def _defined() -> dict[str, type[Scheme]]:
    """The subclasses of this process that have a name of their own; of two, the later one."""
    return {family.name: family for family in Scheme.families if "name" in vars(family)}


def scheme_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *JOINED, *entry_points(group=GROUP).names, *_defined()]))


def scheme_class(name: str) -> type[Scheme]:
    if home := (BUILT_IN | JOINED).get(name):
        return EntryPoint(name, f"csifeed.schemes.{home}", GROUP).load()
    if name in _defined():
        return _defined()[name]
    for entry in entry_points(group=GROUP, name=name):
        scheme = entry.load()
        if not (isinstance(scheme, type) and issubclass(scheme, Scheme) and scheme.name == name):
            raise CsifeedError(f"the entry point {entry.value} is not a scheme named {name!r}")
        return scheme
    raise unknown("scheme", name, scheme_names())
