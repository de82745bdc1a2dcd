"""The decorators that compile with Numba, and the rules that keep its cache honest."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import config, njit, types
from numba.core import event
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, overload_method, register_jitable

from kalmansac._linking import EntryCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

# Full fastmath would delete the checks for NaN.
_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}
_KERNEL = _OPTIONS | {"pipeline_class": KernelCompiler}
_PACKAGE = Path(__file__).parent
_method_names: set[str] = set()


@functools.cache
def _source(path: Path) -> tuple[bytes, list[Path]]:
    """A module's text, and the modules of this package that it takes names from."""
    text, imported = path.read_bytes(), []
    for module, names in re.findall(
        r"^from kalmansac(\S*) import (\([^)]*|.*)", text.decode(), re.M
    ):
        place = _PACKAGE.joinpath(*module.split("."))
        imported += (
            [place / name for name in re.findall(r"\w+", names)] if place.is_dir() else [place]
        )
    return text, [file for stem in imported if (file := stem.with_suffix(".py")).is_file()]


@functools.cache
def _digest(module: str) -> str:
    """Of all the sources that a module's compiled code can depend on."""
    own = _PACKAGE.joinpath(*module.split(".")[1:]).with_suffix(".py")
    # The offline entries are given their parts, which they do not import.
    found = set((_PACKAGE / "ransac").rglob("*.py")) if ".ransac." in module else {own}
    while more := {other for path in found for other in _source(path)[1]} - found:
        found |= more
    return hashlib.sha256(b"".join(_source(path)[0] for path in sorted(found))).hexdigest()[:12]


def kernel(function: Function) -> Function:
    """Compile `function` into compiled callers; Python callers run it as it stands."""
    return cast(Function, register_jitable(**_KERNEL)(function))


def inlined(function: Function) -> Function:
    """A small kernel whose arguments would take longer to pass than it takes to run."""
    return cast(Function, register_jitable(forceinline=True, **_KERNEL)(function))


def entry(function: Function) -> Function:
    """Compile `function` for callers in Python, and cache it on disk."""
    return _cached(function, counted=True)


def uncounted_entry(function: Function) -> Function:
    """An entry in which, as in every kernel that it calls, arrays have no reference counts.

    Counting would take most of a filter step. Such code cannot allocate, and can return an
    array only inside a tuple.
    """
    return _cached(function, counted=False)


def _cached(function: Function, counted: bool) -> Function:
    if config.DISABLE_JIT:  # for a debugger; compiled code overflows in silence too
        return np.errstate(all="ignore")(function)
    # Numba names a cache after its function and watches that one file. With the digest in
    # the name, an edit to any file that it uses, or an upgrade, starts a new cache.
    function.__qualname__ += f"_{_digest(function.__module__)}"
    compiled = njit(nogil=True, _nrt=counted, pipeline_class=EntryCompiler, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process.
        compiled.enable_caching()
        _name_by_signature(compiled._cache._cache_file)
    return cast(Function, compiled)


def _name_by_signature(files: Any) -> None:
    """Numba numbers a cache's files in turn, so two processes could swap two signatures' code."""
    save, name = files.save, files._data_name

    def save_named(key: Any, data: Any) -> None:
        files._data_name = lambda _: name(zlib.crc32(repr(key).encode()))
        save(key, data)

    files.save = save_named


@infer_getattr
class _FieldsFirst(AttributeTemplate):
    """Numba offers a method on all named tuples or none, so it would hide others' fields."""

    key = types.BaseNamedTuple

    def generic_resolve(self, kind: Any, name: str) -> Any:
        return kind[kind.fields.index(name)] if name in kind.fields else None


def methods(cls: Class) -> Class:
    """Let compiled code call the methods of a NamedTuple.

    This is how parts plug into compiled loops: passing functions would defeat the cache.
    """
    for name, member in vars(cls).items():
        if inspect.isfunction(member) and name[0] != "_" and name not in _method_names:
            _method_names.add(name)
            _dispatch_by_class(name, inspect.signature(member))
    return cls


def _dispatch_by_class(name: str, signature: inspect.Signature) -> None:
    def find(self: Any, *args: Any) -> Any:
        return getattr(self.instance_class, name, None)

    find.__signature__ = signature  # type: ignore[attr-defined]
    overload_method(types.BaseNamedTuple, name, strict=False, jit_options=_KERNEL)(find)


@contextlib.contextmanager
def on_compile(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` once if anything inside the block has to be compiled."""
    pending = [notify]

    class Listener(event.Listener):
        def on_start(self, _: Any) -> None:
            if pending:
                pending.pop()()

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
