"""The load run's troublemakers: heavy requests that are within the limits, and two models that hang."""

import asyncio
import base64
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

import httpx
import torch

HUNG_MODELS = ("hangs-in-build", "hangs-in-forward")
_LEAVE_SECONDS, _PAUSE_SECONDS = 5, 5
_SCHEMA = {
    "type": "object",
    "properties": {f"p{n}": {"type": "string", "maxLength": 50 + n, "pattern": "^[a-z]+$"} for n in range(500)},
}  # 31 KB
_MARKDOWN = ("|a" * 250 + "|\n" + "|-" * 250 + "|\n" + "|b|\n" * 250 + "\n") * 44, "> # a\nb\n" * 3000
_CODE = """
import threading, torch

class Net(torch.nn.Embedding):
    context_length = 16

    def forward(self, ids):
        if ids.tolist() == [[3, 0, 3, 0, 3, 0]]:
            threading.Event().wait()
        return super().forward(ids)

def build(folder):
    while folder.name == "hangs-in-build":
        pass
    return Net(4, 4)
"""


def write_hung_models(parent: Path) -> list[str]:
    for name in HUNG_MODELS:
        (folder := parent / name).mkdir()
        (folder / "model.py").write_text(_CODE)
        (folder / "chars.json").write_text(json.dumps(list("abcd")))
        torch.save({"weight": torch.eye(4)}, folder / "ckpt.pt")
    return [str(parent / name) for name in HUNG_MODELS]


class Troublemakers:
    """Each kind is one visitor, who repeats it until cancelled. `answers` counts (kind, how it ended)."""

    def __init__(self, model: str, answers: Counter[tuple[str, str]]) -> None:
        self._model, self._answers = model, answers
        self.kinds: dict[str, Callable[[httpx.AsyncClient], Awaitable[Sequence[object]]]] = {
            "8 × 2 MB to tokenize": self._tokenize,
            "128 choices with a schema": self._schema,
            "Markdown to draw": self._markdown,
            "50,000 messages to import": self._import,
            "200 idle connections": self._idle,
            "hung models": self._hang,
        }

    async def repeat(self, kind: str, http: httpx.AsyncClient) -> None:
        while True:
            try:
                endings = await self.kinds[kind](http)
            except httpx.HTTPError as error:
                endings = [type(error).__name__]
            self._answers.update((kind, str(ending)) for ending in endings)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _tokenize(self, http: httpx.AsyncClient) -> list[int]:
        body = {"prompt": "3,14,159," * 222_000}
        return await _statuses(*(http.post(f"/models/{self._model}/tokenize", json=body) for _ in range(8)))

    async def _schema(self, http: httpx.AsyncClient) -> Sequence[object]:
        body = {"model": self._model, "prompt": list("abcdefgh"), "n": 16, "max_tokens": 500}
        body["response_format"] = {
            "type": "json_schema",
            "schema": _SCHEMA | {"required": list(_SCHEMA["properties"])[:9]},
        }
        with suppress(TimeoutError):
            return await asyncio.wait_for(_statuses(http.post("/v1/completions", json=body)), _LEAVE_SECONDS)
        return ["left"]

    async def _markdown(self, http: httpx.AsyncClient) -> list[int]:
        turns = [{"message": "Hi", "reply": {"model": "", "model_name": "", "text": text}} for text in _MARKDOWN]
        return await _statuses(http.post("/page/draw", json={"turns": turns}))

    async def _import(self, http: httpx.AsyncClient) -> list[int]:
        messages = [{"role": ("user", "assistant")[n % 2], "content": "a"} for n in range(50_000)]
        file = base64.b64encode(json.dumps(messages, separators=(",", ":")).encode()).decode()
        return await _statuses(http.post("/page/import", json={"name": "chat.json", "data": file}))

    async def _idle(self, http: httpx.AsyncClient) -> list[str]:
        opened = [await asyncio.open_connection(http.base_url.host, http.base_url.port) for _ in range(200)]
        try:
            await asyncio.wait([asyncio.create_task(reader.read()) for reader, _ in opened])
        finally:
            for _, writer in opened:
                writer.close()
        return ["closed"]

    async def _hang(self, http: httpx.AsyncClient) -> list[str]:
        asked = (http.post("/v1/completions", json={"model": name, "prompt": "dadada"}) for name in HUNG_MODELS * 2)
        return [
            "stuck" if "is stuck" in reply.text else str(reply.status_code) for reply in await asyncio.gather(*asked)
        ]


async def _statuses(*requests: Awaitable[httpx.Response]) -> list[int]:
    return [response.status_code for response in await asyncio.gather(*requests)]
