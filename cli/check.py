"""`terrarium check`: is the model bad, or its inference code?"""

import json
import logging
import os
import shutil
import textwrap
from collections.abc import Sequence
from dataclasses import asdict

from tqdm import tqdm

from cli.evaluating import THREADS, open_input, use_threads
from cli.options import Option, one_of, read_options, switch
from cli.server_options import NO_COMPILE, load_options
from engines import BACKENDS, PRECISIONS, Catalog, Finding, check_entry
from evaluation.user_files import read_pieces

VERSION = 1
OPTIONS = (
    Option("source", "SOURCE", str, "a catalog id, owner/repo, owner/repo:file, folder or file", has_variable=False),
    Option("--trust-code", None, switch, "let the source's Python files and pickles run", has_variable=False),
    Option(
        "--text", "FILE", str, "text like the model's training text (default: built-in English)", has_variable=False
    ),
    Option("--json", None, switch, "print JSON instead of a report", has_variable=False),
    Option("--catalog", "FILE", str, "a TOML file that adds to the built-in models or replaces them"),
    Option("--device", "DEVICE", str, "auto (default), cpu, cuda or cuda:N"),
    Option("--precision", "TYPE", one_of(PRECISIONS), "default: float32", has_variable=False),
    Option("--backend", "NAME", one_of(BACKENDS), f"{', '.join(BACKENDS)} (default: auto)"),
    NO_COMPILE,
    THREADS,
)
_LABELS = {"pass": "ok", "warn": "WARN", "fail": "FAIL", "skip": "-"}


def main(arguments: Sequence[str]) -> int:
    description = "Download a model if need be, and test that it is sound. The status is 1 if a check fails."
    given = read_options(OPTIONS, arguments, os.environ, description=description, command="check")
    logging.basicConfig(format="%(message)s")
    use_threads(given)
    trust, text = given.get("trust_code", False), None
    entry = Catalog.read(given.get("catalog"), trust_code=trust).resolve(given["source"], trust_code=trust)
    options = load_options({"precision": "float32", **given})
    if "text" in given:
        with open_input(given["text"]) as (file, name):
            text = next(read_pieces(file, name), " ")

    findings = []
    line = tqdm(leave=False, disable=None, bar_format="{desc}")
    for finding in check_entry(entry, options, text, lambda now: line.set_description_str(f"{now.stage} {now.detail}")):
        line.close()
        findings.append(finding)
        if not given.get("json"):
            print(_paragraph(finding), flush=True)
    failed = [finding.title for finding in findings if finding.status == "fail"]
    if given.get("json"):
        report = {"version": VERSION, "model": entry.id, "passed": not failed, "findings": list(map(asdict, findings))}
        print(json.dumps(report, indent=2))
    elif failed:
        print(f"\n{entry.name} failed: {', '.join(failed)}.")
    elif doubted := [finding.title for finding in findings if finding.doubts_the_load]:
        print(f"\n{entry.name} runs, but may not be the model that was trained. See: {', '.join(doubted)}.")
    else:
        print(f"\n{entry.name} is sound.")
    return int(bool(failed))


def _paragraph(finding: Finding) -> str:
    width, indent = min(shutil.get_terminal_size().columns, 110), " " * 6
    lines = [
        textwrap.fill(
            f"{_LABELS[finding.status]:<6}{finding.title}: {finding.meaning}", width, subsequent_indent=indent
        )
    ]
    if finding.advice:
        lines.append(textwrap.fill(f"{indent}Next: {finding.advice}", width, subsequent_indent=indent))
    for origin in finding.origins:
        lines.append(
            textwrap.fill(_inert(f"{indent}{origin}"), width, subsequent_indent=indent + "  ", break_on_hyphens=False)
        )
    for line in _inert(finding.sample).splitlines():
        lines += [f"{indent}| {part}" for part in textwrap.wrap(line, max(20, width - 8)) or [""]]
    return "\n".join(lines)


def _inert(text: str) -> str:
    """A model's text must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
