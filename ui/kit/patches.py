"""What changed between two updates, so that a growing reply is not sent whole each time."""

from typing import Any


def patch(old: Any, new: Any) -> Any:
    """["+", text] appends, ["=", value] replaces, and an object has a patch for each key or index that changed."""
    if isinstance(old, str) and isinstance(new, str) and new.startswith(old):
        return ["+", new[len(old) :]]
    if isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() <= new.keys():
        return {key: patch(old.get(key), value) for key, value in new.items() if key not in old or old[key] != value}
    return ["=", new]
