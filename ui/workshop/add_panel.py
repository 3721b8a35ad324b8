"""Add a model, for the host alone. `static/add.js` is its other half."""

import asyncio
from html import escape

from pydantic import BaseModel

from engines import CatalogEntry, ModelPool, RequestError
from hosting.conversation import Text
from hosting.privacy import comes_from_host
from ui.kit.channel import Call, Channel, Updates
from ui.kit.desk import UPDATE_SECONDS
from ui.kit.links import Link
from ui.kit.model_card import card_html
from ui.kit.status import progress_html
from ui.workshop.additions import Addition

_NOT_THE_HOST = (
    "Models can be added only on the machine that runs Terrarium, at its own address, with no proxy or tunnel between. "
    "Open the page there, or start Terrarium with --model."
)
_NEXT_STEPS = {"chat": "Chat with it", "compare": "Compare it", "workshop": "Check it"}


class _Request(BaseModel):
    source: Text = ""


class AddPanel:
    mode = "add"

    def __init__(self, channel: Channel, pool: ModelPool) -> None:
        self._pool = pool
        channel.on(self.mode, _Request, self._add_model)

    async def _add_model(self, call: Call[_Request]) -> Updates:
        if not comes_from_host(call.headers):
            raise RequestError(_NOT_THE_HOST)
        addition = Addition(self._pool, call.request.source)
        # On a thread, which ends its work even if the visitor leaves.
        work = asyncio.ensure_future(asyncio.to_thread(addition.complete))
        while not work.done():
            yield {"html": progress_html(addition.progress)}
            await asyncio.wait([work], timeout=UPDATE_SECONDS)
        yield {"html": self._welcome(work.result(), addition.is_new)}

    def _welcome(self, entry: CatalogEntry, is_new: bool) -> str:
        links = "".join(
            f'<a class="choice tinted" href="{escape(Link(tab=tab, models=(entry.id,)).query())}">{label}</a>'
            for tab, label in _NEXT_STEPS.items()
        )
        heading = f"{entry.name} is now in every list of models" if is_new else f"{entry.name} is already on offer"
        card = card_html(entry, self._pool.info(entry.id))
        return f'<h3 role="status">{escape(heading)}</h3>{card}<div class="next-steps wrapping">{links}</div>'
