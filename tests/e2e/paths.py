"""Where the tests find the checkout and the programs under test."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TEST_BUILD_DIR", ROOT / "build"))
SARDINE = BUILD / "sardine"
