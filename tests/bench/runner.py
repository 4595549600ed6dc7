"""./dev bench [NAME...]: runs measure() of each bench_NAME.py, and prints the figures as one table."""

import importlib
import sys
import time
import traceback
from pathlib import Path

from figure import Figure

HEADINGS = ["figure", "vmperf", "peer", "ratio", "goal", ""]


def format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def format_goal(figure: Figure) -> str:
    unit = figure.unit if figure.peer_value is None else "x"
    bounds = (("at least", figure.at_least), ("at most", figure.at_most))
    return ", ".join(f"{words} {format_number(bound)} {unit}" for words, bound in bounds if bound is not None)


def format_row(figure: Figure) -> list[str]:
    return [
        figure.name,
        f"{format_number(figure.value)} {figure.unit}",
        "" if figure.peer_value is None else f"{format_number(figure.peer_value)} ({figure.peer})",
        "" if figure.ratio is None else f"{figure.ratio:.2f}",
        format_goal(figure),
        {True: "met", False: "MISSED", None: ""}[figure.met],
    ]


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())


def main(names: list[str]) -> int:
    known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    if unknown := set(names) - set(known):
        print(f"no benchmark {', '.join(sorted(unknown))}; there are: {', '.join(known)}", file=sys.stderr)
        return 2
    rows = [HEADINGS]
    failed = []
    for name in names or known:
        print(f"Measuring {name}", file=sys.stderr)
        start = time.monotonic()
        try:
            for figure in importlib.import_module(f"bench_{name}").measure():
                rows.append(format_row(figure))
        except Exception:  # the other benchmarks' figures are still worth having
            traceback.print_exc()
            failed.append(name)
        print(f"  took {time.monotonic() - start:.0f} s", file=sys.stderr)
    print_table(rows)
    if failed:
        print(f"could not measure: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
