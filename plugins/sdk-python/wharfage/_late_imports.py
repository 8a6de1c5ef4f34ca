"""Lets a package import its own modules during a run, as openpyxl does when it saves.

A built plugin has no files. So the build keeps the compressed source of each module that is not
loaded yet, in every package that the plugin has imported, apart from Python's own.
"""

import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
import zlib
from types import ModuleType

# A package that would take more than this keeps nothing, because every run pays for the memory.
MAX_PACKAGE_BYTES = 1024 * 1024


class KeptSources(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the modules whose source was kept."""

    def __init__(self) -> None:
        # Each module's name leads to the path of its file, and to its compressed source.
        self.modules: dict[str, tuple[str, bytes]] = {}

    def find_spec(
        self, name: str, _path: object = None, _target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self.modules:
            return None
        path, _ = self.modules[name]
        return importlib.util.spec_from_loader(name, self, origin=path, is_package=path.endswith("/__init__.py"))

    def exec_module(self, module: ModuleType) -> None:
        path, compressed = self.modules[module.__name__]
        module.__file__ = path
        exec(compile(zlib.decompress(compressed), path, "exec", dont_inherit=True), vars(module))  # noqa: S102


def keep_sources() -> None:
    kept = KeptSources()
    for name, module in list(sys.modules.items()):
        is_own_package = name in sys.stdlib_module_names or name in ("wharfage", "wit_world")
        if "." not in name and not is_own_package:
            for folder in vars(module).get("__path__", []):
                kept.modules |= unloaded_modules(name, folder)
    if kept.modules:
        sys.meta_path.append(kept)


def unloaded_modules(package: str, folder: str) -> dict[str, tuple[str, bytes]]:
    modules = {}
    total_bytes = 0
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in ("tests", "__pycache__")]
        for path in [os.path.join(parent, name) for name in files if name.endswith(".py")]:
            name = (package + path.removeprefix(folder).removesuffix(".py")).removesuffix("/__init__").replace("/", ".")
            if name in sys.modules:
                continue
            with open(path, "rb") as file:
                modules[name] = (path, zlib.compress(file.read()))
            total_bytes += len(modules[name][1])
            if total_bytes > MAX_PACKAGE_BYTES:
                return {}
    return modules
