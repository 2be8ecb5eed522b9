"""The Python package of the attention library, as the build leaves it."""

import importlib
import os
import sys

from paths import BUILD

sys.path.insert(0, str(BUILD / "python"))
sa = importlib.import_module("sardine_attention")


def environment(folder: str = "python", **variables: str) -> dict[str, str]:
    """For a new interpreter that imports it."""
    return os.environ | {"PYTHONPATH": str(BUILD / folder)} | variables
