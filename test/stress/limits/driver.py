"""The limits on what the host driver and the nvme bdev take from another target."""

import socket
import struct
from collections.abc import Callable
from contextlib import suppress

from nvme_host import pdu, spec
from nvme_host.spec import number
from nvme_host.tls import listening
from support import Export, free_port

from .rig import Rig, probe

HEADER = pdu.COMMON.size


def next_pdu(source: socket.socket) -> bytes:
    common = source.recv(HEADER, socket.MSG_WAITALL)
    if len(common) < HEADER:
        raise ConnectionResetError
    return common + source.recv(number(common, 4, 4) - HEADER, socket.MSG_WAITALL)


def lying(rig: Rig, export: Export, lie: Callable[[bytes, bytes], bytes]) -> Export:
    """A port before `export`, for a host that awaits each reply. `lie` gets command and data."""

    def serve(host: socket.socket) -> None:
        with socket.create_connection((export.address, export.port)) as target, suppress(OSError):
            target.settimeout(None)
            while True:
                request = next_pdu(host)
                target.sendall(request)
                if request[0] == pdu.Type.COMMAND and request[HEADER] == spec.async_event().opcode:
                    continue
                reply = next_pdu(target)
                if reply[0] == pdu.Type.C2H_DATA:
                    reply = reply[: reply[3]] + lie(request[HEADER:], reply[reply[3] :])
                    reply += b"" if reply[1] & pdu.SUCCESS else next_pdu(target)
                host.sendall(reply)

    return rig.stack.enter_context(listening(export.nqn, serve))


@probe("Namespaces that the host driver takes from a controller")
def namespaces(rig: Rig, most: int) -> str:
    def lie(command: bytes, data: bytes) -> bytes:
        if (command[0], command[40]) != (spec.identify(0).opcode, spec.Cns.ACTIVE_LIST):
            return data
        nsids = range(number(command, 4, 4) + 1, most + 2)[:1024]
        return struct.pack(f"<{len(nsids)}I", *nsids).ljust(4096, b"\0")

    export = lying(rig, rig.tgt.export(), lie)
    return rig.refusal("bdev_nvme_attach_controller", name="N", subnqn=export.nqn, **export.params)


@probe("Entries that the host driver takes from a discovery log")
def discovery_entries(rig: Rig, most: int) -> str:
    def lie(command: bytes, data: bytes) -> bytes:
        if (command[0], command[40]) != (spec.get_log(0, 4).opcode, spec.Log.DISCOVERY):
            return data
        return data[:8] + struct.pack("<Q", most + 1) + data[16:]

    rig.line.rpc("bdev_nvme_start_discovery", name="D", **lying(rig, rig.tgt.export(), lie).params)
    log = rig.log("discovery log")
    rig.line.rpc("bdev_nvme_stop_discovery", name="D")
    return log


def listeners(rig: Rig, nqn: str, count: int) -> list[dict[str, str]]:
    addresses = [Export(nqn, free_port()).params for _ in range(count)]
    calls = ({"nqn": nqn, "listen_address": address} for address in addresses)
    rig.line.run(("nvmf_subsystem_add_listener", params) for params in calls)
    return addresses


@probe("Paths of an NVMe bdev")
def paths(rig: Rig, most: int) -> str:
    nqn = rig.tgt.export(rig.null()).nqn
    *allowed, last = (a | {"name": "N", "subnqn": nqn} for a in listeners(rig, nqn, most + 1))
    rig.line.run(("bdev_nvme_attach_controller", path) for path in allowed)
    refusal = rig.refusal("bdev_nvme_attach_controller", **last)
    rig.line.rpc("bdev_nvme_detach_controller", name="N")
    return refusal


@probe("Discovery services that one discovery follows")
def services(rig: Rig, most: int) -> str:
    rig.line.rpc("nvmf_create_transport", trtype="TCP")
    first, *others = listeners(rig, "discovery", most + 1)
    rig.line.run(("nvmf_discovery_add_referral", {"address": address}) for address in others)
    rig.line.rpc("bdev_nvme_start_discovery", name="D", **first)
    log = rig.log("services")
    rig.line.rpc("bdev_nvme_stop_discovery", name="D")
    return log
