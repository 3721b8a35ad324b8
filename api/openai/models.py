"""GET /v1/models and /v1/models/{id}. Neither loads a model."""

from fastapi import APIRouter

from api.call import Call, ThisCall
from api.route import Route
from api.streams import Json
from engines import CatalogEntry

router = APIRouter(route_class=Route)
# Read from a model's files, so null until its first load. A remote model may never have them all.
_DETAILS = ("family", "architecture", "parameters", "context_length", "vocab_size", "kind", "chat_formats", "precision")


@router.get("/v1/models")
async def list_models(call: ThisCall) -> Json:
    """The default model comes first."""
    first = call.entry()  # of a training run, the last step
    entries = [first] if call.path_model else [first, *(entry for entry in call.pool.catalog if entry.id != first.id)]
    return {"object": "list", "data": [_describe(call, entry) for entry in entries]}


async def retrieve_model(model: str, call: ThisCall) -> Json:
    return _describe(call, call.entry(model)) if model else await list_models(call)


def _describe(call: Call, entry: CatalogEntry) -> Json:
    info = call.pool.info(entry.id)
    return {
        "id": entry.id,
        "object": "model",
        "created": int(call.counters.started_at),
        "owned_by": "terrarium",
        "name": entry.name,
        "description": entry.description,
        "aliases": entry.aliases,
        "state": call.pool.status(entry.id).state,
        "remote": entry.remote is not None,
        **{name: getattr(info, name, None) or None for name in _DETAILS},
    }
