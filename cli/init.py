"""`terrarium init`: writes down what was found in a folder, or else a starting point for a model of your own."""

import os
from collections.abc import Sequence
from pathlib import Path

from cli.options import Option, UsageError, read_options, switch
from engines import Catalog

OPTIONS = (
    Option("folder", "FOLDER", Path, "the folder that holds, or will hold, the checkpoint", has_variable=False),
    Option("--keras", None, switch, "start from a Keras model instead of a torch module", has_variable=False),
    Option("--trust-code", None, switch, "let the folder's code run, to find the model's sizes", has_variable=False),
)
_STARTERS = Path(__file__).with_name("starters")


def main(arguments: Sequence[str]) -> None:
    description = (
        "Write what was found in a folder into terrarium.toml, and a model.py if no class there fits the checkpoint. "
        "A file that is already there is left alone."
    )
    given = read_options(OPTIONS, arguments, os.environ, description=description, command="init")
    folder, found = given["folder"].expanduser(), None
    if folder.is_dir() and not given.get("keras"):
        from cli.findings_file import findings_file

        found = findings_file(Catalog().resolve(folder, trust_code=given.get("trust_code", False)))
    check = f'python app.py check "{folder}" --trust-code'
    if found:
        text, left = found
        _write(folder / "terrarium.toml", text, f"This is what was found:\n\n{text}")
        print(f"{left}\nThen run: {check}" if left else f"Next, run: {check}")
        return
    code = (_STARTERS / ("keras_model.txt" if given.get("keras") else "torch_model.txt")).read_text("utf-8")
    _write(
        folder / "model.py",
        code,
        f"If it has no build(folder), add one like this:\n\n{code[code.index('def build') :]}",
    )
    _write(folder / "terrarium.toml", (_STARTERS / "manifest.toml").read_text("utf-8"), "")
    print(f"Next, fill in build() and run: {check}")


def _write(path: Path, text: str, otherwise: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if any(other.name.lower() == path.name for other in path.parent.iterdir()):
            print(f"{path} is already there, and was left alone. {otherwise}".strip())
        else:
            path.write_text(text, "utf-8")
            print(f"Wrote {path}")
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
