"""libiscsi's conformance suite, which counts a test that it skips as one that passed."""

import re
import subprocess

import pytest

from iscsi_initiator.node import serve
from nvme_host.disk import TWO_CORES

TESTS, MOST_SKIPS = 230, 60
DISK_MIB = 64  # some tests need more than 65,536 blocks


@pytest.mark.parametrize(("disk", "paths"), [("ram", 1), ("file", 2)])
def test_the_whole_suite_passes_with_few_skips(start_target, tmp_path, disk, paths):
    tgt = start_target(*TWO_CORES)
    if disk == "ram":
        tgt.rpc("bdev_malloc_create", name="Disk", num_blocks=DISK_MIB * 2048, block_size=512)
    else:
        with (tmp_path / "disk").open("wb") as file:
            file.truncate(DISK_MIB << 20)
        tgt.rpc("bdev_aio_create", name="Disk", filename="disk", block_size=512)
    command = [
        "stdbuf",
        "-oL",
        "iscsi-test-cu",
        "-d",
        "-t",
        "ALL",
        *[serve(tgt, "Disk").url()] * paths,
    ]
    output = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    ).stdout

    tests = output.partition("Run Summary")[0].split("\n  Test: ")[1:]
    failed = [test for test in tests if re.search(r"^ +\d+\. \S+\.c:\d+", test, re.MULTILINE)]
    assert not failed, "\n".join(failed)
    assert re.search(rf"tests +{TESTS} +{TESTS} +{TESTS} +0 +0", output), output[-2000:]
    skipped = [test for test in tests if "[SKIPPED]" in test]
    print(f"{len(skipped)} of {len(tests)} tests print a skip")
    assert len(tests) == TESTS and len(skipped) <= MOST_SKIPS, "\n".join(skipped)
