"""The top of the page: the name, the public address and the way out. `static/masthead.js` is its other half."""

from dataclasses import asdict
from typing import Any

import gradio as gr

from hosting.public_address import PublicAddress
from hosting.settings import Settings
from ui.kit.assets import read_assets


def masthead(settings: Settings, address: PublicAddress) -> None:
    async def public_address(*unused: object) -> dict[str, Any]:
        return asdict(address)

    gr.HTML(
        html_template=f'<header class="masthead strip">{read_assets("logo.svg")}'
        '<h1 class="headline">Terrarium</h1><p class="tagline">Small language models, up close</p></header>',
        apply_default_css=False,
        js_on_load=read_assets("dom.js", "address.js", "masthead.js"),
        server_functions=[public_address],
        has_address=address != PublicAddress(),
        has_login=settings.auth is not None,
    )
