"""What a test asks of a program that has nvme bdevs."""

from collections.abc import Callable
from typing import Any

from support import wait_until

FOR_EVER = {"ctrlr_loss_timeout_sec": -1, "reconnect_delay_sec": 1}


class Initiator:
    """Paths are known by their target's port."""

    def __init__(self, rpc: Callable[..., Any], name: str = "Nvme0") -> None:
        self.rpc, self.name, self.bdev = rpc, name, f"{name}n1"

    def call(self, action: str, **params: Any) -> Any:
        """bdev_nvme_ACTION_controller."""
        return self.rpc(f"bdev_nvme_{action}_controller", name=self.name, **params)

    def controllers(self) -> dict[int, Any]:
        groups = [g for g in self.rpc("bdev_nvme_get_controllers") if g["name"] == self.name]
        return {int(c["trid"]["trsvcid"]): c for group in groups for c in group["ctrlrs"]}

    def states(self) -> dict[int, str]:
        return {port: controller["state"] for port, controller in self.controllers().items()}

    def await_state(self, port: int, state: str) -> None:
        wait_until(lambda: self.states().get(port) == state, f"path {port} to be {state}")

    def ports_that_are(self, flag: str) -> list[set[int]]:
        """For each core, its paths that are current, connected or accessible."""
        cores = self.rpc("bdev_nvme_get_io_paths", name=self.bdev)["poll_groups"]
        return [{int(p["transport"]["trsvcid"]) for p in c["io_paths"] if p[flag]} for c in cores]

    def await_current(self, *ports: int) -> None:
        wait_until(
            lambda: all(found == set(ports) for found in self.ports_that_are("current")),
            f"requests to go to {ports}",
        )

    def counts(self, key: str) -> dict[int, int]:
        stats = self.rpc("bdev_nvme_get_path_iostat", name=self.bdev)["stats"]
        return {int(path["trid"]["trsvcid"]): path["stat"][key] for path in stats}

    def uuids(self) -> dict[str, str]:
        bdevs = self.rpc("bdev_get_bdevs")
        return {b["name"]: b["uuid"] for b in bdevs if b["product_name"] == "NVMe disk"}

    def topology(self) -> dict[str, tuple[str, set[int]]]:
        """Each controller's subsystem and ports."""
        return {
            group["name"]: (trids[0]["subnqn"], {int(trid["trsvcid"]) for trid in trids})
            for group in self.rpc("bdev_nvme_get_controllers")
            if (trids := [controller["trid"] for controller in group["ctrlrs"]])
        }

    def await_topology(self, **wanted: tuple[str, set[int]]) -> None:
        wait_until(lambda: self.topology() == wanted, f"the controllers to be {wanted}")
