"""The SSDs of the config file: handing them to VFIO or the kernel, and preconditioning them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath as Path

from benchmark.config import Setup
from benchmark.programs import Call

PCI = "/sys/bus/pci/devices"


def attach_call(name: str, address: str) -> Call:
    return "bdev_nvme_attach_controller", {"name": name, "trtype": "pcie", "traddr": address}


def on_vfio(setup: Setup) -> set[str]:
    drivers = (setup.target.script(f"readlink {PCI}/{ssd}/driver || true") for ssd in setup.ssds)
    named = zip(setup.ssds, drivers, strict=True)
    return {ssd for ssd, driver in named if Path(driver.strip()).name == "vfio-pci"}


def run_setup(setup: Setup, *words: str) -> None:
    setup.target.run(setup.target.checkout / "scripts/setup.sh", *words)


def to_vfio(setup: Setup) -> None:
    """setup.sh refuses a drive that is in use or holds data."""
    if others := sorted(set(setup.ssds) - on_vfio(setup)):
        run_setup(setup, *others)


def to_kernel(setup: Setup) -> list[str]:
    """Each drive's first namespace, as a device node."""
    if taken := sorted(on_vfio(setup)):
        run_setup(setup, "reset", *taken)
    return [wait_for_node(setup, f"{PCI}/{ssd}/nvme/*") for ssd in setup.ssds]


def wait_for_node(setup: Setup, controller: str, *, on_host: bool = False) -> str:
    """For a controller's folder in sysfs. Under multipath, nvme0c1n1 stands for nvme0n1."""
    return (setup.host if on_host else setup.target).script(f"""
        for attempt in $(seq 300); do
            node=/dev/$(ls {controller} | sed -n 's/^\\(nvme[0-9]*\\)\\(c[0-9]*\\)\\?n1$/\\1n1/p')
            [ ! -b "$node" ] || exec printf %s "$node"
            sleep 0.1
        done
        echo "no namespace appeared" >&2; false""")


@contextmanager
def borrowed(setup: Setup) -> Iterator[None]:
    """Afterwards each drive has the driver that it had."""
    before = on_vfio(setup)
    try:
        to_vfio(setup)
        if setup.precondition:
            print("Preconditioning: writing each SSD twice", flush=True)
            jobs = [
                word for node in to_kernel(setup) for word in ("--name", node, "--filename", node)
            ]
            flags = "--rw=write --bs=128k --iodepth=32 --ioengine=libaio --direct=1 --loops=2"
            with setup.target.start("fio", *flags.split(), *jobs) as fio:
                fio.wait()
        yield
    finally:
        now = on_vfio(setup)
        if now - before:
            run_setup(setup, "reset", *sorted(now - before))
        if before - now:
            run_setup(setup, *sorted(before - now))
