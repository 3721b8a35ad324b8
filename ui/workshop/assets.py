"""Where the tab's HTML, scripts and style sheet are."""

from pathlib import Path

STATIC = Path(__file__).with_name("static")
