"""Reads the answer to one of the page's calls, as `ui/kit/static/channel.js` does."""

from typing import Any


def patched(old: Any, patch: Any) -> Any:
    if isinstance(patch, list):
        return old + patch[1] if patch[0] == "+" else patch[1]
    parts = {str(index): part for index, part in enumerate(old)} if isinstance(old, list) else dict(old)
    parts |= {key: patched(parts.get(key), part) for key, part in patch.items()}
    return list(parts.values()) if isinstance(old, list) else parts
