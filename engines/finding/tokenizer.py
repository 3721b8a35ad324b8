"""Finds the tokenizer of a model that has no format to name one. The rows of its head tell which one fits."""

import ast
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from engines.catalog import HUB_SOURCE
from engines.errors import LoadError, SourceError
from engines.files.manifest import NAME
from engines.files.model_files import ModelFiles
from engines.files.sources import Folder
from engines.files.text import read_text
from engines.files.tokenizers import ANY_TOKENIZER, TRAINING_TOKENIZERS, find_tokenizer, tokenizer_names
from engines.finding.questions import Question
from engines.finding.records import Records
from engines.finding.start_token import infer_start
from engines.scripts.reading import Code, words_in
from engines.scripts.slices import last_name
from engines.text.byte_tokenizer import ByteTokenizer
from engines.text.table_tokenizers import TABLE_KEYS, CharacterTokenizer, WordTokenizer, table_tokenizer
from engines.text.tokenizer import Tokenizer

GPT2, _GPT2_ROWS = "openai-community/gpt2", (*range(50_257, 50_265), 50_304)  # with a few added tokens, or padded
_CORPUS = re.compile(r"(words|characters):(.+)")
_SPLITS = ("train", "val", "test")
_MOST_TRIED, _MOST_SNIFFED, _LARGEST_CORPUS = 12, 200, 50_000_000


def find_own_tokenizer(files: ModelFiles, rows: int, *, has_build: bool = False) -> Tokenizer:
    tokenizer = _stated(files, rows) or _from_files(files, rows) or _inferred(files, rows)
    infer_start(files, tokenizer, has_build)
    if isinstance(tokenizer, CharacterTokenizer) and 0 < rows - tokenizer.size <= 4:
        tokenizer.doubt = (
            f"{tokenizer.name} has {tokenizer.size:,} entries and the model {rows:,} rows. If training put others "
            "before them, such as padding, write a tokenizer(folder) in model.py."
        )
    return tokenizer


def _stated(files: ModelFiles, rows: int) -> Tokenizer | None:
    stated = files.manifest.tokenizer or ""
    if stated == "bytes":
        return ByteTokenizer(f"UTF-8 bytes, as {NAME} says")
    if match := _CORPUS.fullmatch(stated):
        if not (texts := _corpus(files, match[2].strip().rstrip("/"))):
            raise files.source.absence(f"text file {match[2]}")
        return _from_corpus(files, match[1], texts)
    return files.tokenizer() if stated else files.own_tokenizer(rows)


def _from_files(files: ModelFiles, rows: int) -> Tokenizer | None:
    """The first of the usual files, unless it is another run's: a project may hold the tokenizers of several."""
    source, usual = files.source, None
    if (first := find_tokenizer(source, ANY_TOKENIZER)) and first.count("/") < 2:
        try:
            usual = files.read_tokenizer(first)
        except LoadError:
            if first != "meta.json":  # that may hold anything
                raise
        if usual and _fits(usual, rows):
            return files.adopt(usual)
    extras = files.weights.extras if files.loads_checkpoint else {}
    for key in sorted(extras, key=lambda key: key not in TABLE_KEYS):
        with suppress(ValueError, TypeError):
            table = table_tokenizer(f"`{key}` in {files.weights.name}", extras[key])
            if _fits(table, rows) if key in TABLE_KEYS else table.size == rows and not isinstance(extras[key], str):
                return table
    if beside := _with_the_data_set(files):
        return files.tokenizer_from(beside)
    fitting, errors = {}, []
    others = [name for name in source.names if name.endswith(".json") and isinstance(source, Folder)][:_MOST_SNIFFED]
    others = [name for name in others if _is_hub_tokenizer(source.path(name))]
    for name in list(dict.fromkeys([*others, *tokenizer_names(source, TRAINING_TOKENIZERS)]))[:_MOST_TRIED]:
        try:
            if _fits(found := files.read_tokenizer(name), rows):
                fitting[name] = found
            elif not usual and name in others and "/" not in name:
                usual = found
        except LoadError as error:
            errors += [error] if re.search(r"token|vocab|\.model|\.pkl", name) and not name.endswith(".txt") else []
    if fitting:
        return files.adopt(_closest(files, fitting, rows))
    if usual:
        if usual.size < 0.95 * rows or isinstance(usual, CharacterTokenizer):
            sizes = f"{usual.name} has {usual.size:,} tokens and the model {rows:,}"
            usual.doubt = usual.doubt or f"{sizes}, so it may not be the one of training."
        return files.adopt(usual)
    if errors:
        raise errors[0]
    return files.tokenizer() if files.entry.tokenizer else None


def _closest(files: ModelFiles, fitting: dict[str, Tokenizer], rows: int) -> Tokenizer:
    """Of those that differ, one in a folder that the run's settings name, or else the nearest in size and place."""
    recorded = Records(files).values.values() if files.loads_checkpoint else ()
    named = {Path(each.value).name for each in recorded if isinstance(each.value, str)} - {""}

    def distance(name: str) -> tuple[int, ...]:
        shared = posixpath.commonpath([name, files.origin if files.loads_checkpoint else ""])
        return not named & set(name.split("/")), rows - fitting[name].size, -len(shared)

    first, *rivals = [name for name in fitting if distance(name) == min(map(distance, fitting))]
    if rival := next(
        (name for name in rivals if fitting[name].all_token_bytes() != fitting[first].all_token_bytes()), None
    ):
        raise Question(
            f"Both {first} and {rival} fit this model. Add one of these lines to {NAME}: "
            f'tokenizer = "{first}" or tokenizer = "{rival}"',
            {"tokenizer": [first, rival]},
        )
    return fitting[first]


def _with_the_data_set(files: ModelFiles) -> str | None:
    """A character table may lie with the data set that the checkpoint names, beside a folder of checkpoints."""
    at_the_top = files.loads_checkpoint and isinstance(files.source, Folder) and "/" not in files.origin
    dataset = Records(files).get("dataset") if at_the_top else None
    folder = files.source.root.parent / "data" / Path(str(dataset and dataset.value)).name
    return str(folder) if dataset and (folder / "meta.pkl").is_file() else None


def _inferred(files: ModelFiles, rows: int) -> Tokenizer:
    tokenizer: Tokenizer | None = None
    for repository in _hub_tokenizers(files.code)[:1]:
        tokenizer = found if _fits(found := files.tokenizer_from(repository), rows) else None
    if not tokenizer and rows in _GPT2_ROWS:
        tokenizer = files.tokenizer_from(GPT2)
    for texts, place in () if tokenizer else _corpora(files):
        if _size_of(files, "characters", texts) == rows and _sorts_characters(files.code):
            tokenizer = _from_corpus(files, "characters", texts)
            break
        for unit, order in (
            () if rows == 256 else (("characters", "in sorted order"), ("words", "as they first appear"))
        ):
            if _size_of(files, unit, texts) == rows:
                raise Question(
                    f"{files.source.label} has no tokenizer, but {place} has as many different {unit} as the model has "
                    f"rows ({rows:,}). If training numbered them {order}, add this line to {NAME}: "
                    f'tokenizer = "{unit}:{place}"',
                    {"tokenizer": [f"{unit}:{place}"]},
                )
    if not tokenizer and rows == 256:
        files.tokenizer_files.clear()
        tokenizer = ByteTokenizer("UTF-8 bytes, since the model has 256 rows and no tokenizer file")
    if not tokenizer:
        raise SourceError(
            f"{files.source.label} has no tokenizer for the model's {rows:,} rows. Add this line to {NAME}, with a "
            'file or a hub repository: tokenizer = "tokenizer.json". Or write a tokenizer(folder) in model.py that '
            "returns anything with encode and decode."
        )
    tokenizer.inferred = True
    return tokenizer


def _fits(tokenizer: Tokenizer, rows: int) -> bool:
    """Rows are padded to a round number, and some are kept for tokens to come."""
    spare = rows - tokenizer.size
    return 0 <= spare <= (max(127, rows // 100) if rows % 8 == 0 else 8)


def _size_of(files: ModelFiles, unit: str, texts: list[str]) -> int:
    with suppress(LoadError, ValueError):
        return _from_corpus(files, unit, texts).size
    return 0


def _corpora(files: ModelFiles) -> Iterator[tuple[list[str], str]]:
    """Each text file that the code names, and each folder with a train.txt."""
    source, words = files.source, {posixpath.basename(word) for _, word in files.code.words()}
    texts = [name for name in source.names if name.endswith(".txt") and isinstance(source, Folder)]
    places = [posixpath.dirname(name) or "." for name in texts if posixpath.basename(name) == "train.txt"]
    for place in [*places, *(name for name in texts if posixpath.basename(name) in words)][:_MOST_TRIED]:
        if sum(source.path(name).stat().st_size for name in _corpus(files, place)) <= _LARGEST_CORPUS:
            yield _corpus(files, place), place


def _corpus(files: ModelFiles, place: str) -> list[str]:
    if files.source.has(place):
        return [place]
    folder = "" if place == "." else re.escape(f"{place}/")
    return [
        name
        for split in _SPLITS
        for name in sorted(files.source.names)
        if re.fullmatch(rf"{folder}{split}\w*\.txt", name)
    ]


def _from_corpus(files: ModelFiles, unit: str, texts: list[str]) -> Tokenizer:
    text, label = "".join(files.source.read(name, read_text) for name in texts), files.source.describe(", ".join(texts))
    files.tokenizer_files = set(texts)
    if unit == "characters":
        return CharacterTokenizer(f"the sorted characters of {label}", sorted(set(text)))
    words = (word for line in text.removesuffix("\n").split("\n") for word in (*line.split(), "<eos>"))
    return WordTokenizer(f"the words of {label}", list(dict.fromkeys(words)))


def _hub_tokenizers(code: Code) -> list[str]:
    """The repository that the code takes a tokenizer from, if it names just one."""
    found = {
        node.args[0].value
        for file in code.training_files
        for node in code.nodes[file]
        if isinstance(node, ast.Call)
        and "Tokenizer" in ast.unparse(node.func)
        and last_name(node.func) == "from_pretrained"
        if node.args and isinstance(node.args[0], ast.Constant) and HUB_SOURCE.fullmatch(str(node.args[0].value))
    }
    return [str(name) for name in found] if len(found) == 1 else []


def _sorts_characters(code: Code) -> bool:
    """As in `sorted(set(text))`."""
    return any(
        isinstance(node, ast.Call)
        and last_name(node.func) == "sorted"
        and not node.keywords
        and "set" in words_in(ast.walk(node))
        for nodes in code.nodes.values()
        for node in nodes
    )


def _is_hub_tokenizer(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return b'"added_tokens"' in file.read(300)
    return False
