"""Style sheets, ES modules and images, and the components that modules draw. Paths are relative to `ui/`."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

import gradio as gr
from starlette.responses import Response

ROOT = Path(__file__).parents[1]


def read_assets(*paths: str) -> str:
    return "\n".join((ROOT / path).read_text(encoding="utf-8") for path in paths)


@cache
def _modules() -> dict[str, bytes]:
    """By address. That has a hash of them all in it, so a browser may keep each for good."""
    sources = {path.relative_to(ROOT).as_posix(): path.read_bytes() for path in sorted(ROOT.rglob("*.js"))}
    version = hashlib.sha256(b"".join(sources.values())).hexdigest()[:12]
    return {f"{version}/{path}": source for path, source in sources.items()}


def module_response(address: str) -> Response:
    if address not in _modules():
        return Response(status_code=404)
    kept = {"Cache-Control": "private, max-age=31536000, immutable"}
    return Response(_modules()[address], media_type="text/javascript", headers=kept)


def module_links() -> str:
    """For the page's head. Fetched at once, no module waits for another's imports, or fails on a lost connection."""
    return "".join(f'<link rel="modulepreload" href="page/{address}">' for address in _modules())


def imported(module: str) -> str:
    """A JavaScript expression for the promise of a module."""
    [address] = (address for address in _modules() if address.partition("/")[2] == module)
    return f"import(new URL('page/{address}', document.baseURI))"


def view(module: str, template: str, *, given: object = None, **options: Any) -> gr.HTML:
    """A component that calls the module's `start(root, { given, apply })`. `apply` is for `controls.bind`."""
    arguments = f"element.firstElementChild, {{ given: {json.dumps(given)}, apply: () => trigger('apply') }}"
    script = f"{imported(module)}.then((module) => module.start({arguments}))"
    return gr.HTML(html_template=template, js_on_load=script, apply_default_css=False, **options)


def placeholder(html: str) -> gr.HTML:
    return gr.HTML(html, apply_default_css=False, js_on_load=None)
