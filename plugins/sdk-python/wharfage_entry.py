"""The module that componentize-py turns into a WebAssembly component.

componentize-py looks up `Handler`, `Classifier` or both here, depending on what the plugin exports.
Each is imported only on demand, so app.py needs to define only the functions that it exports.
"""

import contextlib
import encodings
import importlib
import pkgutil

# The standard library imports these modules, and the codecs, only when it first needs them. A built
# plugin has no files to import from, so they are imported here, while it is being built.
LAZY_MODULES = [
    "_strptime",
    "netrc",
    "email.generator",
    "email.parser",
    "email.policy",
    "email.contentmanager",
    "xml.dom.expatbuilder",
    "xml.dom.pulldom",
]
CODEC_MODULES = [f"encodings.{codec.name}" for codec in pkgutil.iter_modules(encodings.__path__)]

for module in LAZY_MODULES + CODEC_MODULES:
    with contextlib.suppress(ImportError, LookupError):
        importlib.import_module(module)


def __getattr__(name: str) -> object:
    if name not in ("Handler", "Classifier"):
        raise AttributeError(name)
    return getattr(importlib.import_module(f"wharfage._{name.lower()}"), name)
