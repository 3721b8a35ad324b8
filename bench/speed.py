"""Measures every speed and memory target, each beside its reference in the same run, and prints medians."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from bench import against_peers, families, serving
from bench.chart import chart
from bench.measures import Measure
from bench.report import machine, print_table

PARTS = {
    "135m": against_peers.small_model,
    "360m": against_peers.larger_model,
    "itself": against_peers.against_itself,
    "families": families.against_limits,
    "server": serving.through_the_server,
    "start": serving.start_up,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=PARTS, action="append", help="a part to measure; repeatable")
    parser.add_argument("--chart", type=Path, help="where to write an SVG of the comparisons with peers")
    options = parser.parse_args()
    print(f"{machine()}\n{against_peers.llama_cpp_build()}\n")
    measures: list[Measure] = []

    def rows() -> Iterator[list[str]]:
        for part in options.only or PARTS:
            for measure in PARTS[part](options.rounds):
                measures.append(measure)
                yield measure.cells()

    print_table(["measure", "Terrarium", "reference", "ratio", "target", "met"], rows())
    if options.chart:
        peers = [m for m in measures if m.target and m.reference_name.startswith(("llama.cpp", "transformers"))]
        options.chart.write_text(chart(peers), "utf-8")


if __name__ == "__main__":
    main()
