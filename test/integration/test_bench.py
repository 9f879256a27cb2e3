"""scripts/bench.py runs and reports. No test here looks at how fast anything is."""

import json
import re
import statistics
import subprocess
import xml.etree.ElementTree as xml
from pathlib import Path

import pytest

from support import BUILD, ROOT


def bench(folder: Path, *words: object, config: str = "") -> subprocess.CompletedProcess[str]:
    (folder / "bench.ini").write_text(config)
    flags = ["--build", BUILD, "--output", folder, "--config", folder / "bench.ini"]
    command = [ROOT / "scripts/bench.py", *flags, "--without", "kernel", *words]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)


def test_the_report_has_every_run_its_plots_and_its_commands(tmp_path):
    done = bench(tmp_path, "latency", "--rows", "read", "--rounds", 2)
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    (row,) = results["studies"]["latency"]["rows"]
    assert list(row["contenders"]) == ["Gyre", "bare sockets"]
    for contender in row["contenders"].values():
        rates = [run["IOPS"] for run in contender["runs"]]
        spread = {"median": statistics.median(rates), "lowest": min(rates), "highest": max(rates)}
        assert len(rates) == 2 and contender["figures"]["IOPS"] == spread
        assert contender["figures"]["busy cores"]["median"] > 0
    gyre = row["contenders"]["Gyre"]
    assert sum(share for _, share in gyre["histogram"]) == pytest.approx(100)
    assert gyre["runs"][0]["p50 µs"] <= gyre["runs"][0]["p99.9 µs"]

    page = (tmp_path / "report.html").read_text()
    plots = [xml.fromstring(svg) for svg in re.findall(r"<svg.*?</svg>", page, re.DOTALL)]
    assert len(plots) == 2 and not re.search(r"\b(src|href)=|url\(", page)
    assert "nvme_perf -c" in page and results["Target"]["Kernel"] in page


def test_a_study_that_fails_is_reported_and_the_next_still_runs(tmp_path):
    config = f"[host]\nbuild = {tmp_path}/nowhere\n"
    done = bench(tmp_path, "depth", "idle", "--rounds", 1, config=config)
    studies = json.loads((tmp_path / "results.json").read_text())["studies"]
    assert done.returncode == 1 and "nowhere/bin has no nvme_perf" in studies["depth"]["notes"][0]
    assert studies["idle"]["rows"]


@pytest.mark.parametrize(
    ("config", "error"),
    [
        ("[targets]", "no section [targets]"),
        ("[host]\ncore = 1", "[host] has no key core"),
        ("[host]\ncores = one", 'cores "one" is not a list'),
        ("[target]\ntransport = fc", "not tcp or rdma"),
        ("[target]\nshell = env sh -c", "needs the address"),
        ("[ssds]\naddresses = /dev/nvme0n1", "is not a PCI address"),
        ("[ssds]\nprecondition = yes", "needs write = yes"),
        ("cores = 1", "no section headers"),
    ],
)
def test_a_bad_config_is_refused_with_its_cause(tmp_path, config, error):
    done = bench(tmp_path, "idle", config=config)
    assert done.returncode == 1 and error in done.stderr
    assert not (tmp_path / "results.json").exists()
