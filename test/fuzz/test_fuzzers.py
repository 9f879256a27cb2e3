"""Runs each libFuzzer target from its seeds: for a moment, or in the long form for ten minutes."""

import re
import subprocess
from pathlib import Path

import pytest

from support import BUILD, LONG, SEED

HERE = Path(__file__).parent
NAMES = sorted(source.stem.removesuffix("_fuzz") for source in HERE.glob("*_fuzz.c"))
SECONDS = 600 if LONG else 2


@pytest.mark.timeout(SECONDS + 600)
@pytest.mark.parametrize("name", NAMES)
def test_fuzzer_finds_nothing(name, tmp_path, record_property):
    # The long form keeps its corpus, so that each run starts where the last one stopped.
    corpus = BUILD / "corpus" / name if LONG else tmp_path
    corpus.mkdir(parents=True, exist_ok=True)
    seeds, words = HERE / "seeds" / name, HERE / f"{name}.dict"
    command = [
        BUILD / "fuzz" / name,
        f"-seed={SEED}",
        f"-max_total_time={SECONDS}",
        "-timeout=120",
        "-print_final_stats=1",
        f"-artifact_prefix={BUILD}/{name}-",
        *([f"-dict={words}"] if words.exists() else []),
        corpus,
        *([seeds] if seeds.exists() else []),
    ]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stderr[-20000:]
    runs = int(re.search(r"number_of_executed_units: (\d+)", done.stderr)[1])
    assert runs > 0
    record_property("runs", runs)
