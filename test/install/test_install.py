"""Installs Gyre from its package and from a clone, and uses each with the checkout gone."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import BUILD, ROOT, UNSHARE

pytestmark = pytest.mark.timeout(1200)

USE = Path(__file__).with_name("use.sh")
PARTS = ("aio", "uring", "rdma", "pmem", "rbd", "vhost", "http")
# No variable of this make or this test run may help.
ENVIRONMENT = {"PATH": f"/usr/sbin:/usr/bin:{os.environ['PATH']}", "LC_ALL": "C"}


def shell(folder, script, *prefix, **variables):
    """Run a script, and return its output."""
    done = subprocess.run(
        [*prefix, "bash", "-euxo", "pipefail", "-c", script],
        cwd=folder,
        env=ENVIRONMENT | {"HOME": str(folder)} | {k: str(v) for k, v in variables.items()},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    return done.stdout


def isolated(folder, script, **variables):
    """Likewise, as root in namespaces with their own ports and sockets, and no checkout."""
    shutil.copy(USE, folder)
    alone = (*UNSHARE, "--net", "--pid", "--fork", "--mount-proc")
    start = 'ip link set lo up; mount -t tmpfs none "$ROOT"; mount -t tmpfs none /var/tmp\n'
    return shell(folder, start + script, *alone, ROOT=ROOT, **variables)


def files_under(folder):
    return sorted(str(p.relative_to(folder)) for p in folder.rglob("*") if not p.is_dir())


def test_the_package_installs_serves_and_goes(tmp_path):
    made = shell(ROOT, 'make -s "B=$BUILD" deb', BUILD=os.path.relpath(BUILD, ROOT))
    shutil.copy(made.splitlines()[-1], tmp_path / "gyre.deb")
    # dpkg works on overlays. Their upper folders are made first, since only the machine's root
    # could copy the real ones up.
    isolated(
        tmp_path,
        """
        mkdir -p layers && mount -t tmpfs none layers
        mkdir -p layers/{etc,var/lib/dpkg/{info,updates,triggers},work/{usr,etc}}
        dpkg-deb -c gyre.deb | awk '/^d/ { print "layers/" $6 }' | xargs mkdir -p
        for top in usr etc; do
            layers=lowerdir=/$top,upperdir=layers/$top,workdir=layers/work/$top
            mount -t overlay -o $layers none /$top
        done
        rm -f /etc/{passwd,group,shadow,gshadow,.pwd.lock}
        echo root:x:0:0::/root:/bin/sh >/etc/passwd && echo root:x:0: >/etc/group
        mount -t tmpfs none /run  # or the package would tell this machine's systemd
        mount -t tmpfs none /etc/dpkg  # a container's settings would leave out the manual
        cp -r /var/lib/dpkg/{status,info/format} layers/var/lib/dpkg/
        mv layers/var/lib/dpkg/{,info/}format
        mount --bind layers/var/lib/dpkg /var/lib/dpkg

        perf=$(command -v perf || true)
        dpkg --log=/dev/null -i gyre.deb 2>&1 | grep -v 'files list file'
        [[ $(command -v perf || true) == "$perf" && $(command -v nvmf_tgt) == /usr/bin/nvmf_tgt ]]
        grep ^gyre: /etc/passwd
        grep ^ExecStart=/usr/bin/nvmf_tgt /usr/lib/systemd/system/gyre.service
        ENGINES=$(pkg-config --variable=libdir gyre)/gyre ./use.sh /usr

        dpkg --log=/dev/null --purge gyre 2>/dev/null
        [[ -z $(find layers/usr -type f -o -type l -o -name '*gyre*') ]]
        """,
    )


def test_a_clone_with_every_optional_part_off_installs_serves_and_uninstalls(tmp_path):
    clone, prefix = tmp_path / "clone", tmp_path / "prefix"
    clone.mkdir()
    # What a clone would have, once the changes here are committed.
    shell(
        ROOT,
        "git -c safe.directory='*' ls-files -coz --exclude-standard |"
        ' tar -c --null --ignore-failed-read -T - | tar -xC "$CLONE"',
        CLONE=clone,
    )
    without = " ".join(f"--without-{part}" for part in PARTS)
    shell(
        clone,
        f"""
        ./configure "--prefix=$PREFIX" --enable-debug --enable-werror {without}
        [[ $(grep -c GYRE_WITH build/config.h || true) == 0 ]]
        make -s "-j$(nproc)" install "DESTDIR=$PWD/../staged"
        cp -a "../staged$PREFIX" "$PREFIX"
        make -s uninstall "DESTDIR=$PWD/../staged"
        """,
        PREFIX=prefix,
    )
    assert files_under(tmp_path / "staged") == []
    assert not list((tmp_path / "staged").rglob("*gyre*"))
    assert "bin/perf" not in files_under(prefix)
    shutil.rmtree(clone)

    output = isolated(
        tmp_path,
        """
        export PATH=$PREFIX/bin:$PATH PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig
        export LD_LIBRARY_PATH=$PREFIX/lib
        ./use.sh "$PREFIX"
        nvmf_tgt &
        rpc.py -r 300 bdev_aio_create disk.img Disk || true
        """,
        PREFIX=prefix,
    )
    assert "libaio-dev" in output
