"""Digests of the code that can change a result. Comments, docstrings and layout do not count."""

import ast
import hashlib
import inspect
import sys
import uuid
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

from torch import nn

from csifeed.storage.tensor_file import checksum

OURS = "csifeed"


def code_of(*things: object) -> list[str]:
    """For classes, functions, networks, and our own modules by name.

    One of our modules stands for itself and all that it imports. A user's stands for its package.
    """
    digests: set[str] = set()
    for thing in things:
        if isinstance(thing, nn.Module):
            digests.add(checksum({"network": repr(thing)}, thing.state_dict()))
            digests.update(code_of(*{type(part) for part in thing.modules()}))
        elif isinstance(thing, partial):
            digests.update([repr((thing.args, thing.keywords)), *code_of(thing.func)])
        elif isinstance(thing, str):
            digests.update(map(_digest_of_ours, _imported_by(thing)))
        else:
            for owner in thing.__mro__[:-1] if isinstance(thing, type) else [thing]:
                digests.update(_code_of_module(getattr(inspect.getmodule(owner), "__name__", "")))
    return sorted(digests)


def _code_of_module(name: str) -> list[str]:
    package = name.partition(".")[0]
    if package == OURS:
        return code_of(name)
    if package in ("torch", *sys.stdlib_module_names) and package != "__main__":
        return []  # their versions are in every key
    file = getattr(sys.modules.get(package), "__file__", None)
    if file is None or not Path(file).is_file():
        return [uuid.uuid4().hex]  # typed at a prompt: there is no telling whether it changed
    path = Path(file)
    files = path.parent.rglob("*.py") if path.stem == "__init__" else [path]
    return [digest_of_source(file.read_bytes()) for file in files]


def digest_of_source(source: bytes) -> str:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # a file that nothing imports
        return hashlib.sha256(source).hexdigest()
    for node in ast.walk(tree):
        documented = ast.Module | ast.ClassDef | ast.FunctionDef
        if isinstance(node, documented) and ast.get_docstring(node) is not None:
            del node.body[0]
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest()


@cache
def _source_of_ours(module: str) -> bytes:
    spec = find_spec(module)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).read_bytes()


@cache
def _digest_of_ours(module: str) -> str:
    return digest_of_source(_source_of_ours(module))


@cache
def _imported_by(module: str) -> frozenset[str]:
    """Our modules import each other in no circle, so this ends."""
    found = {module}
    for node in ast.walk(ast.parse(_source_of_ours(module))):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(f"{OURS}."):
            for name in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names)):
                found |= _imported_by(name) if name in sys.modules else set()
    return frozenset(found)
