"""Setting up a target node for a test."""

import itertools
from dataclasses import dataclass, field
from typing import Any

from support import Target, wait_until

from .pdu import Pdu
from .session import Session

_tags = itertools.count(1)


@dataclass
class Node:
    """A target node, with a portal group and an initiator group of its own that share its tag."""

    tgt: Target
    tag: int
    port: int
    bdev: str
    sessions: list[Session] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"iqn.2016-06.io.spdk:node{self.tag}"

    @property
    def maps(self) -> list[dict[str, int]]:
        return [{"pg_tag": self.tag, "ig_tag": self.tag}]

    def url(self, credentials: str = "") -> str:
        return f"iscsi://{credentials}127.0.0.1:{self.port}/{self.name}/0"

    def rpc(self, method: str, **params: Any) -> Any:
        return self.tgt.rpc(method, name=self.name, **params)

    def connect(self, **options: Any) -> Session:
        self.sessions.append(Session(self.port, **options))
        return self.sessions[-1]

    def login(self, **keys: Any) -> Session:
        return self.connect().login(self.name, **keys)

    def connections(self) -> list[Any]:
        everyone = self.tgt.rpc("iscsi_get_connections")
        return [c for c in everyone if c["target_node_name"] == f"node{self.tag}"]

    def await_no_sessions(self) -> None:
        wait_until(lambda: not self.connections(), "the sessions to end")

    def hold(self, session: Session, io_type: str, *commands: Pdu) -> None:
        """Send reads or writes that stay at a `stoppable` bdev until `resume`."""

        def submitted() -> int:
            (stats,) = self.tgt.rpc("bdev_get_iostat", name=self.bdev)["bdevs"]
            return int(stats[f"num_{io_type}_ops"])

        self.tgt.rpc("bdev_wait_for_examine")
        rule = {"io_type": io_type, "error_type": "pending", "num": len(commands)}
        self.tgt.rpc("bdev_error_inject_error", name=self.bdev, **rule)
        before = submitted()
        session.send(*commands)
        wait_until(lambda: submitted() == before + len(commands), "the commands to reach the bdev")

    def resume(self) -> None:
        self.tgt.rpc("bdev_error_resume_pending", name=self.bdev)

    def close(self) -> None:
        for session in self.sessions:
            session.close()


def ram_disk(tgt: Target, mib: int = 16) -> str:
    return str(tgt.rpc("bdev_malloc_create", num_blocks=mib * 2048, block_size=512))


def stoppable(tgt: Target) -> str:
    base = ram_disk(tgt)
    tgt.rpc("bdev_error_create", base_name=base)
    return f"EE_{base}"


def serve(
    tgt: Target, bdev: str = "", port: int = 0, host: str = "127.0.0.1", **options: Any
) -> Node:
    tag = next(_tags)
    tgt.rpc("iscsi_create_portal_group", tag=tag, portals=[{"host": host, "port": str(port)}])
    (group,) = (g for g in tgt.rpc("iscsi_get_portal_groups") if g["tag"] == tag)
    tgt.rpc("iscsi_create_initiator_group", tag=tag, initiators=["ANY"], netmasks=["ANY"])
    node = Node(tgt, tag, int(group["portals"][0]["port"]), bdev or ram_disk(tgt))
    luns = [{"bdev_name": node.bdev, "lun_id": 0}]
    options = {"alias_name": "A disk", "queue_depth": 64} | options
    node.rpc("iscsi_create_target_node", luns=luns, pg_ig_maps=node.maps, **options)
    return node
