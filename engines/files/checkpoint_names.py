"""Tells checkpoints, their training steps and half-written files apart, without reading any tensor."""

import json
import re
import time
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar", ".npz", ".h5", ".keras", ".gguf")
INDEX = ".index.json"
SHARD = re.compile(r"-\d+-of-\d+")

#: Checkpoint names in order of preference, and the family that each implies.
FAMILY_OF_NAME: dict[str, str | None] = {
    "ckpt.weights.h5": "sam",
    "model.keras": None,
    "QED-Base-v2.pt": "qed",
    "checkpoint_current.pth": "aetheris",
    "vocabfusion_pythia160m_fused.pt": "symbio",
    "symbio_best.pt": "symbio",
    "symbio_final.pt": "symbio",
    "juliaslm_weights.npz": "juliaslm",
    "svd_SVD-90_best.pt": "juliaslm",
    "model.safetensors": None,
    "model.safetensors.index.json": None,
    "pytorch_model.bin": None,
    "pytorch_model.bin.index.json": None,
}

# What trainers leave beside the weights: their own state, and tokenised data.
_NOT_WEIGHTS = re.compile(
    r"(training_args|opt|optim|optimizer|adamw?|scheduler|scaler|rng_state|random_states)([_-].*)?\.\w+"
    r"|.*(?<!and)(?<!with)[_.-](optim|optimizer)(_states?)?[\d_]*\.\w+"
    r"|(.*_)?(train|val|test|data|tokens)[\d_]*\.bin|(val|data|tokens|ids)[\d_]*\.pt|.*(?<!\.pth)(?<!\.pt)\.tar"
)
_MAYBE_A_RUN = re.compile(r"(opt|adamw?)[_-](?!state|step|\d+\.).+")  # named for its architecture or its optimizer
_DATA_FOLDER = re.compile(r"(^|/)(data|datasets?|tokenizer)/")
# How a pickle starts that is one tensor, TorchScript, or the state of an optimizer: {"state": {0: …
_NO_MODEL = re.compile(
    rb"^PK.{28}[^/]+/(data/0|code/)|\x80\x02(ctorch\._utils\n|\}q\x00\(X\x05\0\0\0stateq\x01\}q\x02\(?K)", re.DOTALL
)
#: The names that training gives to the folders of its checkpoints.
OUTPUT_FOLDER = re.compile(
    r"(out|outputs?|logs?|runs?|results?|checkpoints?|ckpts?|weights|saved|saves?|version|d(?=\d))([\d_-].*)?"
    r"|[a-z]+_(checkpoints|logs)",
    re.IGNORECASE,
)
AVERAGED = re.compile(r"(?<![a-z])(ema|swa)(?![a-z])", re.IGNORECASE)
_STEPS = (
    re.compile(r"(?:step|iter(?:ation)?)s?[_=-]?(\d+)(k(?![a-z]))?"),
    re.compile(r"(?:checkpoint|ckpt|epoch)[_=-]?(\d+)(k(?![a-z]))?"),
    re.compile(r"(?<![v\d])(?<!\d\.)(\d+)(k)?(?:\.[a-z]\w*)+$"),  # model_500.pt, but not model-v2.pt
)
_SCORE = re.compile(r"(?i)[_-]?(val_?)?(loss|acc|ppl|bpb)[_=-]?\d+\.\d+")
_QUANTISATION = re.compile(r"(?i)(b?fp?\d+|[it]?q\d\w*)\.gguf$")  # model-f16.gguf is not step 16
SETTLING_SECONDS = 5


def is_checkpoint(name: str) -> bool:
    return PurePosixPath(name.removesuffix(INDEX)).suffix.lower() in SUFFIXES


def checkpoints_among(names: Iterable[str]) -> list[str]:
    """In order of training step, then those without one. A sharded checkpoint counts once, by its index."""
    found = {name for name in names if is_checkpoint(name) and not SHARD.search(name)}
    others = {name for name in found if _NOT_WEIGHTS.fullmatch(PurePosixPath(name).name.lower())}
    found = found - others or {name for name in others if _MAYBE_A_RUN.fullmatch(PurePosixPath(name).name.lower())}
    found -= {name.replace("model.safetensors", "pytorch_model.bin") for name in found if "model.safetensors" in name}
    found = {name for name in found if not _DATA_FOLDER.search(name)} or found
    return sorted(found, key=lambda name: (step_of(name) is None, step_of(name) or 0, not AVERAGED.search(name), name))


def may_hold_a_model(path: Path) -> bool:
    """False for a healthy file of another kind. A damaged checkpoint passes, so that it is named as such."""
    try:
        with path.open("rb") as file:
            start = file.read(256)
    except OSError:
        return True
    if start.startswith(b"PK"):
        return not _NO_MODEL.search(start)
    return path.suffix.lower() != ".bin" or start.startswith(b"\x80\x02\x8a") or path.name.endswith("_model.bin")


def step_of(name: str) -> int | None:
    """The training step in a checkpoint's name or in its folder's, with 17k read as 17000."""
    name = _SCORE.sub("", _QUANTISATION.sub(".gguf", name))
    match = next(filter(None, (pattern.search(name.lower()) for pattern in _STEPS)), None)
    return int(match[1]) * (1000 if match[2] else 1) if match else None


def is_whole(path: Path) -> bool:
    """False for a file that is still being written. Each format says in its own way where it should end."""
    try:
        with path.open("rb") as file:
            start, size = file.read(8), path.stat().st_size
            if path.name.endswith(INDEX):
                shards = set(json.loads(start + file.read())["weight_map"].values())
                return all(is_whole(path.with_name(shard)) for shard in shards)
            if path.suffix == ".safetensors":
                header = json.loads(file.read(length := min(int.from_bytes(start, "little"), size)))
                ends = [entry["data_offsets"][1] for key, entry in header.items() if key != "__metadata__"]
                return size >= 8 + length + max(ends)
        if start.startswith(b"GGUF"):
            from engines.files.gguf_reader import is_whole_gguf

            return is_whole_gguf(path)
        if start.startswith(b"\x89HDF"):
            import h5py

            h5py.File(path, "r").close()
            return True
        if start.startswith(b"\x80"):  # torch's old format has no end mark
            return time.time() - path.stat().st_mtime > SETTLING_SECONDS
        return zipfile.is_zipfile(path)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, zipfile.BadZipFile):
        return False
