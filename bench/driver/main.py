"""Runs the benchmark's parts in turn. Start it with scripts/bench."""

import argparse
import sys
from pathlib import Path

import history
import throughput
from broker import broker
from flight_logs import flight_logs
from isolation import isolation
from languages import languages
from latency import latency
from letters import letters
from mixed import mixed
from partners import partners
from process import ROOT
from report import Report
from scaling import scaling

# Each part takes the report to add its figures to, and the number of rounds.
PARTS = {
    "drain": throughput.drains,
    "ordered": throughput.ordered,
    "history": history.writing,
    "look-ups": history.look_ups,
    "failures": throughput.failures,
    "http": throughput.http,
    "mixed": mixed,
    "isolation": isolation,
    "archive": throughput.archive,
    "latency": latency,
    "memory": throughput.memory,
    "scaling": scaling,
    "broker": broker,
    "letters": letters,
    "languages": languages,
    "partners": partners,
    "flight-logs": flight_logs,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; all by default")
    parser.add_argument("--rounds", type=int, default=3, help="how often to repeat each measurement")
    parser.add_argument("--out", type=Path, default=ROOT / "target/bench", help="the folder for the report and chart")
    args = parser.parse_args()
    if unknown := [part for part in args.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]}, only {', '.join(PARTS)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    return args


def main() -> None:
    args = parse_arguments()
    report = Report()
    args.out.mkdir(parents=True, exist_ok=True)
    for part in args.parts or PARTS:
        print(f"==> measuring {part}", file=sys.stderr)
        PARTS[part](report, args.rounds)
        # The report is saved after every part, so that a later failure does not lose it.
        (args.out / "report.md").write_text(report.markdown())
        if part == "drain":
            (args.out / "drain.svg").write_text(report.chart(throughput.CHARTED))
    print(report.markdown(), end="")
    print(f"==> the report is in {args.out}", file=sys.stderr)


if __name__ == "__main__":
    main()
