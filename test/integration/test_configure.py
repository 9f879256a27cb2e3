"""./configure, run into a build directory of the test's own."""

import os
import subprocess
from pathlib import Path

import pytest

from support import ROOT


def configure(build: Path, *flags: str, **env: str) -> subprocess.CompletedProcess[str]:
    command = [str(ROOT / "configure"), f"--build-dir={build}", *flags]
    return subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, check=False
    )


def hiding(header: str, folder: Path) -> str:
    """A flag under which the compiler cannot use `header`."""
    (folder / header).parent.mkdir(exist_ok=True)
    (folder / header).write_text("#error not installed\n")
    return f"CFLAGS=-I{folder}"


def planned_commands(build: Path) -> str:
    # Without the MAKEFLAGS of the make that runs these tests.
    command = ["make", "-C", str(ROOT), "--dry-run", f"B={build}"]
    return subprocess.check_output(command, env={"PATH": os.environ["PATH"]}, text=True)


def test_the_default_build_is_optimised_with_lto_and_portable(tmp_path: Path) -> None:
    assert configure(tmp_path, CFLAGS="").returncode == 0
    commands = planned_commands(tmp_path)
    assert "-O2" in commands and "-flto" in commands
    assert "-march" not in commands and "-fsanitize" not in commands


@pytest.mark.parametrize(
    ("header", "package"), [("numa.h", "libnuma-dev"), ("isa-l/crc.h", "libisal-dev")]
)
def test_a_missing_library_is_named_by_its_package(
    tmp_path: Path, header: str, package: str
) -> None:
    done = configure(tmp_path / "build", hiding(header, tmp_path))
    assert done.returncode == 1
    assert package in done.stderr and "scripts/pkgdep.sh" in done.stderr
    assert not (tmp_path / "build").exists()


def test_all_missing_packages_are_named_at_once(tmp_path: Path) -> None:
    done = configure(tmp_path, PKG_CONFIG_LIBDIR=str(tmp_path), PKG_CONFIG_PATH="")
    assert done.returncode == 1
    assert "libdpdk-dev" in done.stderr and "libjsoncpp-dev" in done.stderr


@pytest.mark.parametrize("flag", ["--frobnicate", "--enable-speed", "--with-wings"])
def test_an_unknown_flag_is_named_and_changes_nothing(tmp_path: Path, flag: str) -> None:
    done = configure(tmp_path, flag)
    assert done.returncode == 1 and flag in done.stderr
    assert not list(tmp_path.iterdir())


def test_an_optional_part_is_left_out_unless_insisted_on(tmp_path: Path) -> None:
    no_libaio = hiding("libaio.h", tmp_path)
    done = configure(tmp_path, no_libaio)
    assert done.returncode == 0 and "libaio-dev" in done.stdout
    done = configure(tmp_path, no_libaio, "--with-aio")
    assert done.returncode == 1 and "libaio-dev" in done.stderr


@pytest.mark.parametrize("wanted", [True, False])
def test_a_part_that_is_left_out_keeps_only_its_methods(tmp_path: Path, wanted: bool) -> None:
    parts = ("vhost", "aio", "uring", "rbd")
    flags = [f"--{'with' if wanted else 'without'}-{part}" for part in parts]
    assert configure(tmp_path, *flags).returncode == 0
    commands = planned_commands(tmp_path)
    assert all(f"{part}/{part}_rpc.c" in commands for part in parts)
    for word in (
        "rte_vhost",
        "vhost/ring.c",
        "-laio",
        "-luring",
        "aio/ring.c",
        "uring/ring.c",
        "rbd/pump.c",
    ):
        assert (word in commands) == wanted, word
    assert "-lrbd" not in commands


def test_the_fio_engines_need_fios_configured_headers(tmp_path: Path) -> None:
    build, flag = tmp_path / "build", f"--with-fio={tmp_path}"
    for header, complaint in (("fio.h", "has no fio.h"), ("config-host.h", "fio's own")):
        assert complaint in configure(build, flag).stderr
        (tmp_path / header).touch()
    assert configure(build, flag).returncode == 0
    commands = planned_commands(build)
    assert f"{build}/fio/spdk_bdev" in commands and f"{build}/bin/fio_plugin" not in commands


@pytest.mark.parametrize(("flag", "built"), [("--with-rdma", True), ("--without-rdma", False)])
def test_rdma_is_compiled_and_linked_only_with_rdma(tmp_path: Path, flag: str, built: bool) -> None:
    assert configure(tmp_path, flag).returncode == 0
    commands = planned_commands(tmp_path)
    for word in ("-lrdmacm", "lib/rdma/", "lib/nvme/rdma", "lib/nvmf/rdma"):
        assert (word in commands) == built
