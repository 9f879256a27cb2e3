#!/usr/bin/env python3
"""Measure Gyre against bare sockets, the kernel and SPDK, and write a report.

One run can differ twofold from the next, so the contenders take turns and the report gives medians.
"""

import argparse
import importlib
import pkgutil
import re
import shlex
import signal
import sys
import time
from pathlib import Path, PurePosixPath

import benchmark
from benchmark import config, drives, report
from benchmark.machine import BenchError
from benchmark.results import STUDIES, Bench, Study


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is below 1")
    return int(text)


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text}: {error}") from error


def absolute(text: str) -> PurePosixPath:
    return PurePosixPath(Path(text).resolve())


def parse_arguments() -> argparse.Namespace:
    listing = (f"  {s.name + ('' if s.standard else ' *'):16}{s.title}" for s in STUDIES.values())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="studies (* runs only when named):\n" + "\n".join(listing).replace("%", "%%"),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("studies", nargs="*", metavar="STUDY", help="the default is the standard ones")
    add("--peer", type=absolute, metavar="DIR", help="where SPDK's built programs are")
    add("--build", type=absolute, metavar="DIR", help="Gyre's build directory")
    add("--config", type=Path, metavar="FILE", help="SSDs, RDMA, cores and other machines")
    add("--output", type=Path, metavar="DIR", help="for the report (default: bench in the build)")
    add("--rounds", type=positive, default=3, help="runs for each contender (default 3)")
    add("--seconds", type=positive, default=1, help="length of a run (default 1)")
    add("--rows", type=pattern, default="", metavar="REGEX", help="only the rows that match")
    add(
        "--without",
        action="append",
        default=[],
        metavar="WORD",
        help="leave out contenders with this in their name, such as kernel; may be repeated",
    )
    args = parser.parse_args()
    for name in args.studies:
        if name not in STUDIES:
            parser.error(f"there is no study {name}; choose from {', '.join(STUDIES)}")
    return args


def run(args: argparse.Namespace) -> bool:
    """Returns whether every study finished. One that fails does not cost the others."""
    setup = config.load(args.config, args.build, args.peer)
    names = dict.fromkeys(args.studies or (s.name for s in STUDIES.values() if s.standard))
    output = args.output or Path(args.build or config.CHECKOUT / "build", "bench")
    output.mkdir(parents=True, exist_ok=True)
    facts = {
        "Run": {
            "Date": time.strftime("%Y-%m-%d %H:%M %Z"),
            "Command": shlex.join(sys.argv),
            "Rounds": f"{args.rounds} of {args.seconds} s",
            "Network": f"{setup.transport.upper()} to {setup.address}",
            "SSDs": " ".join(setup.ssds) or "none",
        },
        "Target": setup.target.describe(),
        "Host": setup.host.describe(),
    }
    begun: list[Study] = []
    whole = True
    with drives.borrowed(setup):
        for name in names:
            study = STUDIES[name]
            begun.append(study)
            print(f"[{len(begun)}/{len(names)}] {study.title}", flush=True)
            bench = Bench(setup, study, args.rounds, args.seconds, args.without, args.rows)
            try:
                study.run(bench)
            except BenchError as error:
                bench.note(f"Failed: {error}")
                whole = False
            finally:
                report.write(output, facts, begun)
    print(f"Wrote {output}/report.html and results.json")
    return whole


def main() -> None:
    for module in pkgutil.iter_modules(benchmark.__path__):
        importlib.import_module(f"benchmark.{module.name}")
    args = parse_arguments()
    # Unwinding stops the servers and gives back the drives.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        if not run(args):
            sys.exit("bench.py: a study failed")
    except (BenchError, OSError) as error:
        sys.exit(f"bench.py: {error}")
    except KeyboardInterrupt:
        sys.exit("bench.py: interrupted; the report has the finished rows")


if __name__ == "__main__":
    main()
