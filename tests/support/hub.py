"""A stand-in for the Hugging Face hub, on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tests.support.models import GOLDEN

_COMMIT = "1" * 40
_BALLAST = {"README.md": b"A model card", "data/train.bin": b"training data", "final.jld2": b"another format"}


def files_of(fixture, *names):
    return {name: (GOLDEN / fixture / name).read_bytes() for name in names}


def published(tokenizer_from):
    """The fixtures under the real names. Two fixtures that borrow one repository's tokenizer each have their own."""
    merges = "juliaslm-svd" if tokenizer_from == "juliaslm-svd" else "juliaslm-dense"
    repositories = {
        "Smilyai-labs/Sam-Z-1-tensorflow": files_of("sam-weights", "config.json", "ckpt.weights.h5")
        | files_of("sam-keras", "model.keras"),
        "qvx-o/QED-Base-v2": files_of("qed", "QED-Base-v2.pt", "tok.model", "config.json"),
        "pomilon-lab/Aetheris-MoE-300M-A125M-base": files_of("aetheris", "config.yaml")
        | {"checkpoints/step_9000.pth": b"older"}
        | {"checkpoints/step_17000.pth": (GOLDEN / "aetheris/checkpoint_current.pth").read_bytes()},
        "LisaMegaWatts/SymbioGPT-10M": files_of("symbio", "symbio_best.pt", "vocab.json", "merges.txt")
        | {"symbio_final.pt": b"second choice"},
        "LisaMegaWatts/VocabFusion-Pythia160m-Fused": files_of("vocabfusion", "vocabfusion_pythia160m_fused.pt"),
        "LisaMegaWatts/VocabFusion-SymbioGPT-10M": files_of("vocabfusion", "tokenizer/tokenizer.json"),
        "LisaMegaWatts/JuliaSLM": files_of("juliaslm-dense", "juliaslm_weights.npz", "config.json")
        | files_of(merges, "vocab.json", "merges.txt"),
        "LisaMegaWatts/JuliaSLM-compressed-svd": files_of("juliaslm-svd", "svd_SVD-90_best.pt")
        | {"svd_SVD-95_best.pt": b"another rank"},
        "openai-community/gpt2": {"tokenizer.json": _plain_tokenizer(tokenizer_from)},
    }
    return {repo: files | _BALLAST for repo, files in repositories.items()}


def _plain_tokenizer(fixture):
    """As GPT-2's: it lacks the four tokens that SAM appends."""
    source = GOLDEN / ("aetheris" if fixture == "aetheris" else "sam-weights") / "tokenizer.json"
    tokenizer = json.loads(source.read_text())
    tokenizer["added_tokens"] = [token for token in tokenizer["added_tokens"] if token["content"] == "<|endoftext|>"]
    return json.dumps(tokenizer).encode()


class Hub(ThreadingHTTPServer):
    """`repositories` maps names to {file: bytes}. `failure` is a status with which to answer everything."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.gated, self.downloads, self.failure = {}, set(), [], None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        listing, file = re.match(r"/api/models/([^/]+/[^/]+)", path), re.match(r"/([^/]+/[^/]+)/resolve/\w+/(.+)", path)
        repo = (listing or file or [None, None])[1]
        if hub.failure:
            self._answer(hub.failure)
        elif repo not in hub.repositories:
            self._answer(401, **{"X-Error-Code": "RepoNotFound"})
        elif listing:
            siblings = [{"rfilename": name} for name in hub.repositories[repo]]
            self._answer(200, json.dumps({"id": repo, "sha": _COMMIT, "siblings": siblings}).encode())
        elif repo in hub.gated:
            self._answer(401, **{"X-Error-Code": "GatedRepo"})
        elif (body := hub.repositories[repo].get(file[2])) is None:
            self._answer(404, **{"X-Error-Code": "EntryNotFound"})
        else:
            if self.command == "GET":
                hub.downloads.append(file[2])
            self._answer(200, body, ETag=f'"{hashlib.sha256(body).hexdigest()}"')

    do_HEAD = do_GET

    def _answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), "X-Repo-Commit": _COMMIT, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
