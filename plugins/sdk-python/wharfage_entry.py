"""What componentize-py wraps. It asks for the exports of the plugin's world, and for no others."""

# A plugin has no files to import from once it is built, and the standard library imports these late.
import _strptime  # type: ignore[import-not-found]  # noqa: F401
import encodings.ascii
import encodings.cp1252
import encodings.idna
import encodings.latin_1
import encodings.utf_8_sig
import encodings.utf_16  # noqa: F401
import importlib


def __getattr__(name: str) -> object:
    if name not in ("Handler", "Classifier"):
        raise AttributeError(name)
    return getattr(importlib.import_module(f"wharfage._{name.lower()}"), name)
