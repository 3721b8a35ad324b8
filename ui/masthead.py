"""The top of the page: the name, the public address and the way out. `static/masthead.js` is its other half."""

from dataclasses import asdict

from hosting.public_address import PublicAddress
from hosting.settings import Settings
from ui.kit.assets import read_assets, view
from ui.kit.channel import Call, Channel, Nothing, Updates


def masthead(channel: Channel, settings: Settings, address: PublicAddress) -> None:
    async def public_address(call: Call[Nothing]) -> Updates:
        yield asdict(address)

    channel.on("address", Nothing, public_address)
    view(
        "static/masthead.js",
        f'<header class="masthead strip">{read_assets("static/logo.svg")}'
        '<h1 class="headline">Terrarium</h1><p class="tagline">Small language models, up close</p></header>',
        given={"hasAddress": address != PublicAddress(), "hasLogin": settings.auth is not None},
    )
