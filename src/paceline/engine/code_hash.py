"""Hashing the code that a user's model runs, so that a change to it is noticed.

It hashes bytecode, since a notebook has no source file and a file may have been edited since its import.
Comments, docstrings and layout therefore do not count. Installed libraries count only by their names.
"""

import dataclasses
import dis
import functools
import hashlib
import inspect
import site
import sys
import sysconfig
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from torch import nn

_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_TORCH_ATTRIBUTES = vars(nn.Module()).keys() - {"_modules"}


def hash_code(model: nn.Module, *functions: Any) -> str:
    """Hash a model's classes and plain attributes, some functions, and whatever of the user's they name."""
    return hashlib.sha256(repr(_Describer(model).describe([model, *functions])).encode()).hexdigest()


class _Describer:
    """Turns objects into nested lists of plain values, which are the same in every process."""

    def __init__(self, model: nn.Module) -> None:
        self._package = type(model).__module__.partition(".")[0]
        self._seen: dict[int, Any] = {}

    def describe(self, value: Any) -> Any:
        if isinstance(value, bool | int | float | str | bytes | PurePath | None):
            return value
        if isinstance(value, set | frozenset):
            return sorted(repr(self.describe(item)) for item in value)
        if isinstance(value, tuple):
            return list(map(self.describe, value))
        if callable(value) and not isinstance(value, type):
            value = inspect.unwrap(value)  # torch wraps some of its own functions as it loads its compiler
        if id(value) in self._seen:
            return getattr(value, "__qualname__", None)
        self._seen[id(value)] = value  # it is kept, so that its id is not used again
        return [getattr(value, "__name__", type(value).__name__), *map(self.describe, self._parts(value))]

    def _parts(self, value: Any) -> Iterator[Any]:
        """Yield what an object's behaviour depends on. Tensors and unknown objects have nothing."""
        if isinstance(value, list | Mapping):
            yield from value.items() if isinstance(value, Mapping) else value
        elif isinstance(value, MethodType | staticmethod | classmethod):
            yield value.__func__
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, functools.partial):
            yield value.func, value.args, value.keywords
        elif isinstance(value, type):
            if self._is_users(value):
                yield value.__bases__
                yield from sorted(
                    item for item in vars(value).items() if item[0][:2] != "__" or callable(item[1])
                )
        elif isinstance(value, FunctionType):
            if self._is_users(value):
                yield value.__defaults__, value.__kwdefaults__
                names = {**value.__globals__, **inspect.getclosurevars(value).nonlocals}
                yield from _read_instructions(value.__code__, names)
        elif isinstance(value, nn.Module | Namespace | SimpleNamespace) or dataclasses.is_dataclass(value):
            yield type(value)
            is_users = self._is_users(type(value))
            for name, item in getattr(value, "__dict__", {}).items():
                if name not in _TORCH_ATTRIBUTES and (is_users or name == "_modules" or name[0] != "_"):
                    yield name, item
        elif not isinstance(value, ModuleType):
            yield type(value)

    def _is_users(self, definition: Any) -> bool:
        package = (name := definition.__module__ or "").partition(".")[0]
        if package in (*sys.stdlib_module_names, "torch", "paceline"):
            return False
        file = getattr(sys.modules.get(name), "__file__", None) or ""
        return package in ("__main__", self._package) or not file.startswith(_LIBRARY_FOLDERS)


def _read_instructions(code: CodeType, names: Mapping[str, Any]) -> Iterator[Any]:
    """Yield a function's instructions, and the values of the outer names, such as `args.margin`, it reads."""
    outer = None
    for instruction in dis.get_instructions(code):
        operation, argument = instruction.opname, instruction.argval
        if operation in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(outer, ModuleType | Namespace):
            outer = vars(outer).get(argument)
        elif operation not in ("NOP", "EXTENDED_ARG"):
            yield outer
            outer = names.get(argument) if operation in ("LOAD_GLOBAL", "LOAD_DEREF") else None
        if isinstance(argument, CodeType):
            yield from _read_instructions(argument, names)
        elif operation not in ("NOP", "EXTENDED_ARG"):
            yield operation, None if instruction.opcode in dis.hasjrel else argument
