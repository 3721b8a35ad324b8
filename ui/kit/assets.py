"""The style sheets, scripts and images in `static/`."""

from pathlib import Path

STATIC = Path(__file__).parent.with_name("static")


def read_assets(*names: str | Path) -> str:
    """Files in `static/` by name, or others by absolute path, joined."""
    return "\n".join((STATIC / name).read_text(encoding="utf-8") for name in names)
