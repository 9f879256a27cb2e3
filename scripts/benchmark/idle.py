"""The study of what an idle target costs."""

import socket
import struct
import time
from contextlib import closing
from functools import partial

from benchmark.export import Disks, Export, serve
from benchmark.machine import BenchError
from benchmark.programs import projects
from benchmark.results import Bench, Sample, study

QUEUES = 64


class IdleHost:
    """The least of an NVMe/TCP host, because a load generator cannot hold queues idle."""

    def __init__(self, export: Export) -> None:
        self._address = (export.address["traddr"], int(export.address["trsvcid"]))
        self._nqn = export.nqns[0].encode()
        self._cntlid = 0xFFFF
        self._queues: list[socket.socket] = []
        self._cntlid = self.add_queue()
        # Property Set of CC: enable, with the standard queue entry sizes.
        self._fabrics(self._queues[0], 0x00, struct.pack("<IIQ", 0, 0x14, 0x460001))

    def add_queue(self) -> int:
        """Connect a queue, the admin one first, and have an I/O queue read once."""
        qid = len(self._queues)
        queue = socket.create_connection(self._address, timeout=10)
        self._queues.append(queue)
        queue.sendall(struct.pack("<BBBBI120x", 0, 0, 128, 0, 128))
        self._receive(queue)
        host = b"nqn.2016-06.io.spdk:bench-host"
        data = struct.pack("<16sH238x256s256s256x", b"bench", self._cntlid, self._nqn, host)
        result = self._fabrics(queue, 0x01, struct.pack("<HHH", 0, qid, 127 if qid else 31), data)
        if qid:
            self._execute(queue, struct.pack("<BBHI24xI3xB24x", 0x02, 0x40, 0, 1, 4096, 0x5A))
        return result & 0xFFFF

    def close(self) -> None:
        for queue in reversed(self._queues):
            queue.close()

    def _fabrics(self, queue: socket.socket, kind: int, fields: bytes, data: bytes = b"") -> int:
        sgl = 0x01 if data else 0x5A
        command = struct.pack("<BBHB27xI3xB24s", 0x7F, 0x40, 0, kind, len(data), sgl, fields)
        return self._execute(queue, command, data)

    def _execute(self, queue: socket.socket, command: bytes, data: bytes = b"") -> int:
        header = struct.pack("<BBBBI", 4, 0, 72, 72 if data else 0, 72 + len(data))
        queue.sendall(header + command + data)
        while (pdu := self._receive(queue))[0] == 7:  # C2HData
            if pdu[1] & 8:  # SUCCESS: no response follows
                return 0
        result, status = struct.unpack_from("<I10xH", pdu, 8)
        if pdu[0] != 5 or status >> 1:
            raise BenchError(f"the target refused command {command.hex()} with {pdu.hex()}")
        return int(result)

    @staticmethod
    def _receive(queue: socket.socket) -> bytes:
        pdu = b""
        while (missing := max(8, int.from_bytes(pdu[4:8], "little")) - len(pdu)) > 0:
            if not (more := queue.recv(missing)):
                raise BenchError("the target closed a queue")
            pdu += more
        return pdu


def measure(bench: Bench, project: str) -> Sample:
    with (
        serve(bench.setup, project, bench.setup.target.cores[:1], Disks("null")) as (
            export,
            target,
        ),
        closing(IdleHost(export)) as host,
    ):
        # The first queue pays for what all share.
        host.add_queue()
        with_one = target.resident_kib()
        for _ in range(QUEUES - 1):
            host.add_queue()
        cpu, start = target.cpu_seconds(), time.monotonic()
        time.sleep(bench.seconds)
        busy = (target.cpu_seconds() - cpu) / (time.monotonic() - start)
        resident = target.resident_kib()
    each = (resident - with_one) / (QUEUES - 1)
    return Sample({"resident MiB": resident / 1024, "KiB a queue": each, "busy cores": busy})


@study("idle")
def idle(bench: Bench) -> None:
    """An idle target with 64 I/O queues of depth 128"""
    if bench.setup.loopback:
        bench.compare("idle", {name: partial(measure, bench, name) for name in projects(bench)})
    else:
        bench.note("This runs only on loopback.")
