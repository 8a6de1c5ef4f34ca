"""Explains an import that fails during the build because it needs native code or a missing package."""

import importlib.util
import os
import sys
import traceback

from ._exceptions import causes

ALTERNATIVES = {
    "PIL": "pypng, or a plugin in Rust",
    "boto3": "requests, with a presigned URL",
    "cryptography": "hashlib and hmac, or rsa",
    "jsonschema": "fastjsonschema",
    "jwt": '"PyJWT<2.8"',
    "lxml": "xml.etree.ElementTree, or beautifulsoup4",
    "msgspec": "json and dataclasses",
    "numpy": "statistics and decimal",
    "orjson": "json",
    "pandas": "csv, or openpyxl",
    "psycopg2": "wharfage.sql",
    "pydantic": '"pydantic<2", or dataclasses',
}


def explain_import_error(error: BaseException) -> str | None:
    """Returns one line that names the package at fault, and the remedy."""
    for cause in causes(error):
        if isinstance(cause, ImportError) and (native := native_module(cause)):
            package = imported_package(error) or native
            alternative = ALTERNATIVES.get(package) or ALTERNATIVES.get(native, "a package in pure Python")
            problem = "is a native extension" if package == native else f"needs the native extension {native}"
            return f"{package} {problem}, which the sandbox cannot run; use {alternative}"
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        importer = imported_package(error) or "the plugin"
        return f"{importer} imports {error.name}, which is not installed; add its package to requirements.txt"
    return None


def native_module(error: ImportError) -> str | None:
    if error.path and error.path.endswith(".so"):
        return top_level_name(error.path)
    if getattr(error, "name_from", None) == "ssl":
        return "_ssl"
    package = (error.name or "").partition(".")[0]
    is_missing_from_python = isinstance(error, ModuleNotFoundError) and error.name in sys.stdlib_module_names
    return package if is_missing_from_python or (package and has_native_code(package)) else None


def imported_package(error: BaseException) -> str | None:
    """Returns the installed package that the plugin's own code was importing."""
    app = importlib.util.find_spec("app")
    own_folders = ("<", "/python/", os.path.dirname(__file__), os.path.dirname(str(app and app.origin)) + "/")
    for frame in traceback.extract_tb(error.__traceback__):
        if not frame.filename.startswith(own_folders):
            return top_level_name(frame.filename)
    return None


def top_level_name(file: str) -> str:
    """During the build, each folder on Python's path is mounted at the root, as in /2/pandas/io.py."""
    return file.split("/")[2].partition(".")[0]


def has_native_code(package: str) -> bool:
    """Returns whether pip has installed a compiled library as, or in, this package."""
    for folder in filter(os.path.isdir, sys.path):
        files = [name for name in os.listdir(folder) if name.startswith(package + ".")]
        files += [name for _, _, names in os.walk(os.path.join(folder, package)) for name in names]
        if any(name.endswith(".so") for name in files):
            return True
    return False
