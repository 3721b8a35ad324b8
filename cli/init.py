"""`terrarium init`: a commented starting point for a model of your own."""

import os
from collections.abc import Sequence
from pathlib import Path

from cli.options import Option, UsageError, read_options, switch

OPTIONS = (
    Option("folder", "FOLDER", Path, "the folder that holds, or will hold, the checkpoint", has_variable=False),
    Option("--keras", None, switch, "start from a Keras model instead of a torch module", has_variable=False),
)
_STARTERS = Path(__file__).with_name("starters")


def main(arguments: Sequence[str]) -> None:
    description = "Write model.py and terrarium.toml into a folder. A file that is already there is left alone."
    given = read_options(OPTIONS, arguments, os.environ, description=description, command="init")
    folder = given["folder"].expanduser()
    starters = {
        "model.py": "keras_model.txt" if given.get("keras") else "torch_model.txt",
        "terrarium.toml": "manifest.toml",
    }
    for name, starter in starters.items():
        text = (_STARTERS / starter).read_text("utf-8")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if (folder / name).exists():
                print(f"{folder / name} is already there, and was left alone.")
                if name == "model.py":
                    print(f"If it has no build(folder), add one like this:\n\n{text[text.index('def build') :]}")
            else:
                (folder / name).write_text(text, "utf-8")
                print(f"Wrote {folder / name}")
        except OSError as error:
            raise UsageError(f"Cannot write {folder / name}: {error.strerror}.") from error
    print(f'Next, fill in build() and run: python app.py check "{folder}" --trust-code')
