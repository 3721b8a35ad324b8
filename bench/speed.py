"""Measures every speed and memory target, each beside its reference in the same run, and prints medians."""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import against_peers, families, serving
from bench.chart import chart
from bench.measures import Measure, middle_run, range_cells
from bench.release import check_out
from bench.report import machine, print_table

BESIDE_A_RELEASE = {
    "135m": against_peers.small_model,
    "360m": against_peers.larger_model,
    "30m": against_peers.tiny_model,
    "memory": against_peers.resident_memory,
}
OTHER_PARTS = {
    "itself": against_peers.against_itself,
    "families": families.against_limits,
    "server": serving.through_the_server,
    "start": serving.start_up,
}
HEADER = ["measure", "Terrarium", "reference", "ratio", "target", "met"]


def _run(names: list[str], rounds: int, release: Path | None) -> list[Measure]:
    parts = {name: partial(part, release=release) for name, part in BESIDE_A_RELEASE.items()} | OTHER_PARTS
    measures: list[Measure] = []

    def rows() -> Iterator[list[str]]:
        for name in names:
            for measure in parts[name](rounds):
                measures.append(measure)
                yield measure.cells()

    print_table(HEADER, rows())
    print()
    return measures


def main() -> None:
    names = [*BESIDE_A_RELEASE, *OTHER_PARTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--runs", type=int, default=1, help="with several, a last table has each ratio's range")
    parser.add_argument("--release", metavar="REVISION", help="also time the engines of this git revision")
    parser.add_argument("--only", choices=names, action="append", help="a part to measure; repeatable")
    parser.add_argument("--chart", type=Path, help="where to write an SVG of the comparisons with peers")
    options = parser.parse_args()
    print(f"{machine()}\n{against_peers.llama_cpp_build()}\n")
    with tempfile.TemporaryDirectory() as folder:
        release = check_out(options.release, Path(folder)) if options.release else None
        runs = [_run(options.only or names, options.rounds, release) for _ in range(options.runs)]
    by_measure = list(zip(*runs, strict=True))
    if options.runs > 1:
        print_table(HEADER, map(range_cells, by_measure))
    if options.chart:
        middle = map(middle_run, by_measure)
        peers = [m for m in middle if m.target and m.reference_name.startswith(("llama.cpp", "transformers"))]
        options.chart.write_text(chart(peers), "utf-8")


if __name__ == "__main__":
    main()
