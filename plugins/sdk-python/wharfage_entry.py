"""What componentize-py wraps. It asks for the exports of the plugin's world, and for no others."""

import contextlib
import encodings
import importlib
import pkgutil

# A plugin has no files to import from once it is built, and the standard library imports these late.
LATE = "_strptime email.generator email.parser email.policy email.contentmanager xml.dom.expatbuilder xml.dom.pulldom"
for module in [*LATE.split(), *(f"encodings.{codec.name}" for codec in pkgutil.iter_modules(encodings.__path__))]:
    with contextlib.suppress(ImportError, LookupError):
        importlib.import_module(module)


def __getattr__(name: str) -> object:
    if name not in ("Handler", "Classifier"):
        raise AttributeError(name)
    return getattr(importlib.import_module(f"wharfage._{name.lower()}"), name)
