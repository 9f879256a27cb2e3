"""The distribution's fio, through both engines."""

import errno
import os
import re
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from fio_engines import FILES, Fio, environment, filename, needs_engines, write_config
from support import call, wait_until

pytestmark = needs_engines

MIB = 1 << 20
SIZE = 4 * MIB
VERIFY = "verify=crc32c\nverify_fatal=1\nverify_state_save=0"


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*args, **options):
        started.append(Fio(tmp_path, *args, **options))
        return started[-1]

    yield start
    for fio in started:
        fio.process.kill()
        fio.process.wait()


def malloc(name, block_size=512):
    size = {"num_blocks": SIZE // block_size, "block_size": block_size}
    return "bdev_malloc_create", {"name": name, **size}


@dataclass
class Disks:
    """Two disks, each on a file of the test's, as one of the engines reaches them."""

    engine: str
    options: str
    names: list
    files: list
    target: object = None
    export: object = None

    def jobs(self, text):
        return self.engine, f"thread=1\n{self.options}\n{text}"


@pytest.fixture(params=["bdev-local", "bdev-tcp", "nvme-tcp"])
def disks(request, tmp_path, start_target):
    files = [tmp_path / f"disk{n}.img" for n in range(2)]
    calls = []
    for n, file in enumerate(files):
        file.write_bytes(b"\xee" * SIZE)
        calls.append(
            ("bdev_aio_create", {"name": f"A{n}", "filename": str(file), "block_size": 512})
        )
    if request.param == "bdev-local":
        config = write_config(tmp_path / "bdev.json", *calls)
        return Disks("spdk_bdev", f"spdk_json_conf={config}", ["A0", "A1"], files)

    target = start_target()
    for method, params in calls:
        target.rpc(method, **params)
    export = target.export("A0", "A1")
    if request.param == "nvme-tcp":
        names = [filename(export, ns=n) for n in (1, 2)]
        return Disks("spdk", "", names, files, target, export)
    attach = {"name": "Nvme0", "subnqn": export.nqn, **export.params}
    config = write_config(tmp_path / "bdev.json", ("bdev_nvme_attach_controller", attach))
    names = ["Nvme0n1", "Nvme0n2"]
    return Disks("spdk_bdev", f"spdk_json_conf={config}", names, files, target, export)


over_tcp = pytest.mark.parametrize("disks", ["bdev-tcp", "nvme-tcp"], indirect=True)
each_engine = pytest.mark.parametrize("disks", ["bdev-local", "nvme-tcp"], indirect=True)
nvme_only = pytest.mark.parametrize("disks", ["nvme-tcp"], indirect=True)


def moved(job):
    return [job[direction]["io_bytes"] for direction in ("write", "read")]


@pytest.mark.parametrize("by_path", [False, True], ids=["preloaded", "by-path"])
def test_verify_passes_with_several_jobs_and_files(start, disks, by_path):
    first, second = disks.names
    jobs = f"""{VERIFY}
        rw=randwrite
        iodepth=48
        [halves]
        filename={first}
        numjobs=2
        size=2m
        offset_increment=2m
        bs=4k
        [both]
        stonewall
        filename={first}
        filename={second}
        bsrange=512-256k
        rw=write
        fsync=16
        end_fsync=1
        """
    *halves, both = start(*disks.jobs(jobs), by_path=by_path).finish().jobs
    assert [moved(job) for job in halves] == [[2 * MIB, 2 * MIB]] * 2
    assert moved(both) == [2 * SIZE, 2 * SIZE]
    assert both["sync"]["total_ios"] > 0


def test_data_lies_where_fios_own_engine_looks_and_damage_is_seen(start, disks, tmp_path):
    workload = f"{VERIFY}\nrw=randwrite\nbs=8k\n[job]\n"
    job = f"{workload}filename={disks.names[1]}\niodepth=8\n"
    start(*disks.jobs(job + "do_verify=0\nsync=1")).finish()
    assert disks.files[0].read_bytes() == b"\xee" * SIZE
    own = f"[global]\n{workload}ioengine=psync\nfilename={disks.files[1]}\nverify_only=1\n"
    subprocess.run(["fio", "-"], input=own, text=True, cwd=tmp_path, check=True)

    with disks.files[1].open("r+b") as file:
        file.seek(3 * MIB + 1000)
        file.write(b"damage")
    assert "verify failed" in start(*disks.jobs(job + "verify_only=1")).finish(fails=True).log


@pytest.mark.parametrize("engine", FILES)
def test_trim_and_sync_reach_the_device(start, tgt, tmp_path, engine):
    method, params = malloc("M0")
    tgt.rpc(method, **params)
    export = tgt.export("M0")
    attach = {"name": "Nvme0", "subnqn": export.nqn, **export.params}
    config = write_config(tmp_path / "bdev.json", ("bdev_nvme_attach_controller", attach))
    where = f"spdk_json_conf={config}\nfilename=Nvme0n1"
    jobs = f"""thread=1
        {where if engine == "spdk_bdev" else "filename=" + filename(export)}
        verify_state_save=0
        bs=64k
        iodepth=4
        stonewall
        [fill]
        rw=write
        buffer_pattern=0x5a
        fsync=8
        fdatasync=5
        [trim]
        rw=randtrim
        offset=1m
        [kept]
        rw=read
        size=1m
        verify=pattern
        verify_pattern=0x5a
        [zeroed]
        rw=read
        offset=1m
        verify=pattern
        verify_pattern=0x00
        """
    fill, trim, kept, zeroed = start(engine, jobs).finish().jobs
    assert fill["sync"]["total_ios"] > 0 and trim["trim"]["io_bytes"] == 3 * MIB
    assert (kept["read"]["io_bytes"], zeroed["read"]["io_bytes"]) == (MIB, 3 * MIB)
    assert tgt.rpc("bdev_get_iostat", name="M0")["bdevs"][0]["bytes_unmapped"] == 3 * MIB


def endless(disks):
    return disks.jobs(
        f"[job]\nfilename={disks.names[0]}\nrw=randread\niodepth=16\nnumjobs=2\n"
        "time_based=1\nruntime=1h\nrate_iops=2000\ncontinue_on_error=all"
    )


def reads(rpc, name):
    return rpc("bdev_get_iostat", name=name)["bdevs"][0]["num_read_ops"]


@over_tcp
def test_a_namespace_that_is_removed_ends_the_jobs_with_an_error(start, disks):
    fio = start(*endless(disks))
    wait_until(lambda: reads(disks.target.rpc, "A0") > 200, "reads")
    disks.target.rpc("nvmf_subsystem_remove_ns", nqn=disks.export.nqn, nsid=1)
    assert "No such device" in fio.finish(fails=True).log


@nvme_only
def test_a_target_that_dies_ends_the_jobs_with_an_error(start, disks):
    fio = start(*endless(disks))
    wait_until(lambda: reads(disks.target.rpc, "A0") > 200, "reads")
    disks.target.kill()
    assert "No such device" in fio.finish(fails=True).log


@over_tcp
def test_ctrl_c_ends_the_jobs_with_their_results(start, disks):
    marker = disks.files[0].with_name("started")
    engine, jobs = endless(disks)
    disks.target.rpc("bdev_reset_iostat")
    # The shell inherits LD_PRELOAD, and has none of fio's symbols.
    fio = start(engine, f"{jobs}\nnumjobs=1\nexec_prerun=touch {marker}")
    wait_until(lambda: reads(disks.target.rpc, "A0"), "reads")
    assert marker.exists()
    fio.process.send_signal(signal.SIGINT)
    assert [job["error"] for job in fio.finish(fails=True).jobs] == [0]


def test_rpc_is_served_while_jobs_sleep_wait_or_are_gone(start, tmp_path):
    config = write_config(tmp_path / "bdev.json", *map(malloc, ["Gone", "Asleep", "Busy"]))
    with tempfile.TemporaryDirectory(prefix="gyre-") as folder:
        socket = Path(folder, "rpc.sock")
        jobs = f"""thread=1
            spdk_json_conf={config}
            spdk_rpc_listen_addr={socket}
            [gone]
            filename=Gone
            number_ios=1
            [asleep]
            filename=Asleep
            thinktime=1h
            [waiting]
            filename=Asleep
            startdelay=1h
            [busy]
            filename=Busy
            iodepth=8
            time_based=1
            runtime=1h
            exitall_on_error=1
            """

        def rpc(method, **params):
            return call(socket, method, **params)

        fio = start("spdk_bdev", jobs)
        wait_until(socket.exists, "the RPC socket")
        wait_until(lambda: all(reads(rpc, name) for name in ("Gone", "Asleep", "Busy")), "reads")
        for name in ("Gone", "Asleep", "Busy"):
            rpc("bdev_malloc_delete", name=name)
        result = fio.finish(fails=True)
        assert not socket.exists()
    assert "Busy: " in result.log
    assert [job["error"] for job in result.jobs] == [0, 0, 0, errno.ENODEV]


@pytest.mark.parametrize("serialize", [0, 1])
def test_a_star_is_every_bdev_and_the_old_option_takes_ini(start, tmp_path, serialize):
    (tmp_path / "bdev.conf").write_text("[Malloc]\nNumberOfLuns 3\nLunSizeInMB 1\n")
    (tmp_path / "Malloc0").write_text("not a bdev")
    jobs = f"thread=1\nspdk_conf=bdev.conf\n{VERIFY}\n[job]\nfilename=*\nrw=write\nunlink=1"
    (job,) = start("spdk_bdev", f"{jobs}\ncreate_serialize={serialize}").finish().jobs
    assert moved(job) == [3 * MIB, 3 * MIB]
    assert (tmp_path / "Malloc0").exists()


@nvme_only
def test_jobs_share_a_controller_that_has_their_options(start, disks):
    host = "nqn.2024-01.org.example:fio"
    name = filename(disks.export, subnqn="")  # so discovery finds it
    jobs = f"hostnqn={host}\ndigest_enable=BOTH\n[job]\nfilename={name}\nnumjobs=3\nthinktime=1h"
    disks.target.rpc("bdev_reset_iostat")
    start(*disks.jobs(jobs))
    wait_until(lambda: reads(disks.target.rpc, "A0") >= 3, "a read by each job")
    (controller,) = disks.target.rpc("nvmf_subsystem_get_controllers", nqn=disks.export.nqn)
    assert controller["hostnqn"] == host
    assert controller["num_io_qpairs"] == 1 + 3  # it counts the admin queue


@each_engine
@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("thread=0", "add thread=1"),
        ("bs=1000", "bs=1000 is not a multiple of 512"),
        ("offset=100", "at offset 100 are not whole blocks of 512"),
        ("zone_append=1", "zone_append must be 0"),
    ],
)
def test_a_job_that_cannot_run_says_why_and_writes_nothing(start, disks, option, message):
    jobs = f"[job]\nfilename={disks.names[0]}\nrw=write\n{option}"
    assert message in start(*disks.jobs(jobs)).finish(fails=True).log
    assert disks.files[0].read_bytes() == b"\xee" * SIZE


@pytest.mark.parametrize(
    ("engine", "jobs", "message"),
    [
        ("spdk_bdev", "spdk_json_conf=a.json\nfilename=Maloc0", 'did you mean "Malloc0"?'),
        ("spdk_bdev", "filename=Malloc0", "add spdk_json_conf=FILE"),
        ("spdk_bdev", "spdk_json_conf=none.json", "none.json: No such file"),
        ("spdk_bdev", "spdk_json_conf=cut.json", "cut.json:1:"),
        (
            "spdk_bdev",
            "spdk_json_conf=a.json\nfilename=Malloc0\n[other]\nspdk_json_conf=cut.json",
            "a.json is loaded already",
        ),
        ("spdk", "filename=nvme0n1", "write filename=trtype="),
    ],
)
def test_a_wrong_name_or_config_is_explained(start, tmp_path, engine, jobs, message):
    write_config(tmp_path / "a.json", malloc("Malloc0"))
    (tmp_path / "cut.json").write_text('{"subsystems": [')
    assert message in start(engine, f"thread=1\n[job]\n{jobs}").finish(fails=True).log


def test_a_tuning_option_gets_a_notice_unless_at_its_default(start, tmp_path):
    config = write_config(tmp_path / "bdev.json", malloc("M0", 4096))
    options = "spdk_mem=2048\nspdk_single_seg=0\nzone_append=0"
    jobs = f"thread=1\nspdk_json_conf={config}\n{options}\n[job]\nfilename=M0\nnumjobs=2"
    log = start("spdk_bdev", jobs).finish().log
    assert set(re.findall(r"notice: (\w+) has no effect", log)) == {"spdk_mem"}


@pytest.mark.parametrize("engine", FILES)
def test_an_engine_hides_gyre_and_dpdk_from_the_programs_that_load_it(engine):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", FILES[engine]], text=True)
    assert [line.split()[-1] for line in listing.splitlines()] == ["ioengine"]
    assert "librte" not in subprocess.check_output(["ldd", FILES[engine]], text=True)
    subprocess.run(["true"], env=os.environ | environment(engine), check=True)


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("bdev_dedup_create", {"size_in_mib": 4}),
        ("bdev_wlog_create", {"log_path": "log", "log_size_mib": 1}),
    ],
    ids=["dedup", "wlog"],
)
def test_verify_passes_on_a_layer_and_again_once_it_is_reloaded(start, tmp_path, method, params):
    (tmp_path / "base").write_bytes(bytes(2 * SIZE))
    config = write_config(
        tmp_path / "bdev.json",
        ("bdev_aio_create", {"name": "Base", "filename": "base", "block_size": 512}),
        (method, {"name": "Layer", "base_bdev_name": "Base", **params}),
    )
    jobs = f"""thread=1
        spdk_json_conf={config}
        filename=Layer
        {VERIFY}
        rw=randwrite
        iodepth=32
        size=2m
        {{}}
        [distinct]
        bsrange=4k-256k
        fsync=8
        [alike]
        offset=2m
        bs=8k
        verify=pattern
        verify_pattern=0x0123456789abcdef
        """
    for job in start("spdk_bdev", jobs.format("")).finish().jobs:
        assert moved(job) == [2 * MIB, 2 * MIB]
    for job in start("spdk_bdev", jobs.format("verify_only=1")).finish().jobs:
        assert job["read"]["io_bytes"] == 2 * MIB
