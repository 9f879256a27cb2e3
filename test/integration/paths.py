"""A target, and an initiator that serves its nvme bdev again so that a test can send it I/O.

Tests both import it and name it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import json
import socket
import threading
from contextlib import suppress

import pytest

from initiator import Initiator
from nvme_host import Host, spec
from nvme_host.disk import NEVER, TWO_CORES
from support import Export, RpcError, free_port, wait_until

NQN = "nqn.2016-06.io.spdk:shared"
UUID = "5d0f7f0c-3a56-4b1e-9d52-0a6c1f6f2b11"
HOST_PATH_ERROR = 0x370


class Cable:
    """A relay to a port, which can be pulled out without the target's help."""

    def __init__(self, far):
        self.port, self._far, self._ends = free_port(), far, []
        self.plug()

    def plug(self):
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def pull(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        while self._ends:
            with self._ends.pop() as end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                self._ends += [near, far := socket.create_connection(("127.0.0.1", self._far))]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    @staticmethod
    def _relay(source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def address(port):
    return Export(NQN, port).params


def refusal(call, *args, **params):
    with pytest.raises(RpcError) as caught:
        call(*args, **params)
    return caught.value


class Rig(Initiator):
    """The target has one disk, under an error bdev, behind the ports `a` and `b`."""

    def __init__(self, start_target, folder):
        self._start, self._folder = start_target, folder
        self.a, self.b = free_port(), free_port()
        self.host, self._cables = Host(), []
        (folder / "disk").write_bytes(bytes(4 << 20))
        self.program = start_target(*TWO_CORES)
        super().__init__(self.program.rpc)
        self.rpc("bdev_set_options", bdev_auto_examine=False)

    def start_target(self, uuid=UUID, ports=(), flags=(), **subsystem):
        self.tgt = tgt = self._start(*flags)
        tgt.rpc("bdev_set_options", bdev_auto_examine=False)
        tgt.rpc("bdev_aio_create", name="File", filename="disk", block_size=512)
        tgt.rpc("bdev_error_create", base_name="File", uuid=uuid)
        first, *others = ports or (self.a, self.b)
        tgt.export("EE_File", nqn=NQN, port=first, **subsystem)
        for port in others:
            self.listen(port)
        return tgt

    def listen(self, port, action="add", nqn=NQN):
        self.tgt.rpc(f"nvmf_subsystem_{action}_listener", nqn=nqn, listen_address=address(port))

    def cable(self, port):
        self._cables.append(Cable(port))
        return self._cables[-1]

    def options(self, **params):
        self.rpc("bdev_nvme_set_options", **{"write_fence_ms": NEVER} | params)

    def attach(self, *ports, **params):
        return [self.call("attach", **address(p) | {"subnqn": NQN} | params) for p in ports]

    def queue(self):
        """An I/O queue to the nvme bdev."""
        return self.host.connect(self.program.export(self.bdev)).io_queue()

    def inject(self, io_type, error_type, **params):
        params |= {"name": "EE_File", "io_type": io_type, "error_type": error_type}
        self.tgt.rpc("bdev_error_inject_error", **params)

    def arrivals(self, op="write"):
        """How many have reached the target's disk, held ones included."""
        return self.tgt.rpc("bdev_get_iostat", name="EE_File")["bdevs"][0][f"num_{op}_ops"]

    def hold(self, io, command, op="write"):
        """Submit a command that stays in the target until `resume`."""
        before = self.arrivals(op)
        self.inject(op, "pending")
        request = io.submit(command)
        wait_until(lambda: self.arrivals(op) > before, "the command to arrive")
        return request

    def resume(self):
        self.tgt.rpc("bdev_error_resume_pending", name="EE_File")

    def submit_and_settle(self, io, command):
        """Submit a command that is to wait, and see that it has reached the nvme bdev."""

        def submitted():
            stats = self.rpc("bdev_get_iostat", name=self.bdev)["bdevs"][0]
            return stats["num_read_ops"] + stats["num_write_ops"]

        before = submitted()
        request = io.submit(command)
        wait_until(lambda: submitted() > before, "the command to be submitted")
        return request

    def reloaded(self):
        """Another initiator, from this one's saved config."""
        names = [s["subsystem"] for s in self.rpc("framework_get_subsystems")]
        sections = [
            {"subsystem": name, "config": self.rpc("framework_get_config", name=name)}
            for name in ("keyring", "bdev")
            if name in names
        ]
        (self._folder / "saved.json").write_text(json.dumps({"subsystems": sections}))
        return Initiator(self._start("-c", "saved.json").rpc, self.name)

    def close(self):
        self.host.close()
        for cable in self._cables:
            cable.pull()


@pytest.fixture
def rig(start_target, tmp_path):
    made = Rig(start_target, tmp_path)
    yield made
    made.close()


def read(io, times=1):
    for _ in range(times):
        io.run(spec.read(0, 512))
