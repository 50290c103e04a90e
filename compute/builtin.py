"""Where the package data lies: `twinlens_data` when installed, `data` in a checkout."""

from pathlib import Path

_ROOT = Path(__file__).resolve().parents[1]
DATA = _ROOT / "twinlens_data" if (_ROOT / "twinlens_data").is_dir() else _ROOT / "data"
