"""A host's identity and connections, and the controllers that it makes with them."""

import uuid
from typing import Any

from support import Export, wait_until

from . import spec
from .queue import Queue, Request
from .spec import Cns, Command, Log, Property, number


class Host:
    def __init__(self) -> None:
        self.id = uuid.uuid4()
        self.nqn = f"nqn.2014-08.org.nvmexpress:uuid:{self.id}"
        self._queues: list[Queue] = []

    def dial(self, export: Export, receive_buffer: int = 0) -> Queue:
        """A connection on which nothing has been sent."""
        self._queues.append(Queue(export, receive_buffer))
        return self._queues[-1]

    def open(
        self, export: Export, digests: int = 0, hpda: int = 0, receive_buffer: int = 0
    ) -> Queue:
        """A connection that is ready for Connect."""
        queue = self.dial(export, receive_buffer)
        queue.handshake(digests, hpda)
        return queue

    def connect_command(self, export: Export, **fields: Any) -> Command:
        identity = {"subnqn": export.nqn, "hostnqn": self.nqn, "hostid": self.id.bytes}
        return spec.connect(**identity | fields)

    def connect(self, export: Export, digests: int = 0, **fields: Any) -> "Controller":
        """An enabled controller."""
        controller = Controller(self, export, self.open(export, digests), **fields)
        controller.enable()
        return controller

    def discover(self, export: Export, **fields: Any) -> "Controller":
        """The discovery controller behind the same port."""
        return self.connect(Export(spec.DISCOVERY_NQN, export.port, export.address), **fields)

    def close(self, reset: bool = False) -> None:
        while self._queues:
            self._queues.pop().close(reset)


class Controller:
    """Connected by the constructor, but not yet enabled."""

    def __init__(self, host: Host, export: Export, admin: Queue, **fields: Any) -> None:
        self.host, self.export, self.admin = host, export, admin
        self.cntlid = admin.run(host.connect_command(export, **fields)).result & 0xFFFF
        self._last_qid = 0
        self._in_capsule_size: int | None = None

    def get(self, offset: Property) -> int:
        return self.admin.run(spec.property_get(offset, offset == Property.CAP)).result

    def configure(self, cc: int, mask: int, csts: int) -> None:
        """Write CC, and wait until CSTS has the value `csts` under `mask`."""
        self.admin.run(spec.property_set(Property.CC, cc))
        wait_until(lambda: self.get(Property.CSTS) & mask == csts, f"CSTS to reach {csts:#x}")

    def enable(self) -> None:
        self.configure(spec.CC_ENABLED, 0xF, spec.CSTS_READY)

    def disable(self) -> None:
        self.configure(spec.CC_ENABLED & ~1, spec.CSTS_READY, 0)

    def shut_down(self) -> None:
        self.configure(spec.CC_ENABLED | spec.CC_SHUTDOWN, 0xC, spec.CSTS_SHUTDOWN_DONE)

    def identify(self, cns: int = Cns.CONTROLLER, nsid: int = 0) -> bytes:
        return self.admin.run(spec.identify(cns, nsid)).data

    def namespaces(self, after: int = 0) -> list[int]:
        return spec.numbers(self.identify(Cns.ACTIVE_LIST, after))

    def log(self, page: int, length: int, offset: int = 0, retain: bool = False) -> bytes:
        return self.admin.run(spec.get_log(page, length, offset, retain=retain)).data

    def changed_namespaces(self, retain: bool = False) -> list[int]:
        return spec.numbers(self.log(Log.CHANGED_NAMESPACES, 4096, retain=retain))

    def is_open(self, request: Request) -> bool:
        """Whether an admin command is still open after a round trip."""
        self.admin.run(spec.keep_alive())
        return request.status is None

    def connect_command(self, qid: int, **fields: Any) -> Command:
        defaults = {"qid": qid, "cntlid": self.cntlid, "entries": 128}
        return self.host.connect_command(self.export, **defaults | fields)

    def attach(self, queue: Queue, qid: int = 0, **fields: Any) -> Queue:
        """Make an open connection an I/O queue, by default with the next queue id."""
        if self._in_capsule_size is None:
            self._in_capsule_size = number(self.identify(), 1792, 4) * 16 - 64
        self._last_qid = qid or self._last_qid + 1
        queue.run(self.connect_command(self._last_qid, **fields))
        queue.in_capsule_size = self._in_capsule_size
        return queue

    def io_queue(
        self, qid: int = 0, hpda: int = 0, receive_buffer: int = 0, **fields: Any
    ) -> Queue:
        queue = self.host.open(self.export, self.admin.framing.digests, hpda, receive_buffer)
        return self.attach(queue, qid, **fields)
