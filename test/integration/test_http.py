"""--http: metrics as Prometheus's own parser reads them, health, and RPC by POST."""

import base64
import http.client
import json
import select
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from prometheus_client.parser import text_string_to_metric_families

from nvme_host import Host, spec
from nvme_host.disk import TWO_CORES, create_bdev, serve
from support import TIMEOUT, RpcError, Target, free_port, run, wait_until

pytest_plugins = ["nvme_host.fixtures"]

LOGIN = "csi:pass:word \N{LATIN SMALL LETTER E WITH ACUTE}"
CREATE = {"jsonrpc": "2.0", "method": "bdev_malloc_create"}
CREATE["params"] = {"name": "Disk", "num_blocks": 8, "block_size": 512}


def basic(login: str) -> dict[str, str]:
    return {"Authorization": "Basic " + base64.b64encode(login.encode()).decode()}


@dataclass
class Web:
    tgt: Target
    port: int

    def ask(self, method: str, path: str, body: Any = None, **headers: str) -> tuple[int, str]:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, TIMEOUT)) as connection:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            assert (reply.status == 401) == ("Basic" in reply.getheader("WWW-Authenticate", ""))
            return reply.status, reply.read().decode()

    def post(self, request: object) -> Any:
        status, text = self.ask("POST", "/", json.dumps(request), **basic(LOGIN))
        assert status == 200, text
        return json.loads(text) if text else None

    def samples(self) -> list[Any]:
        status, text = self.ask("GET", "/metrics")
        assert status == 200
        families = list(text_string_to_metric_families(text))
        assert len({family.name for family in families}) == len(families), "a family is split"
        assert all(family.documentation and family.type != "unknown" for family in families)
        samples = [sample for family in families for sample in family.samples]
        assert len({(s.name, *sorted(s.labels.items())) for s in samples}) == len(samples)
        return samples

    def values(self, name: str, **labels: str) -> list[float]:
        found = (s for s in self.samples() if s.name == f"gyre_{name}")
        return [s.value for s in found if labels.items() <= s.labels.items()]

    def dial(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), TIMEOUT)


Serve = Callable[..., Web]


@pytest.fixture
def logins(tmp_path: Path) -> Path:
    path = tmp_path / "logins"
    path.touch(0o600)
    path.write_bytes(f"\ufeffother:secret\r\n\r\n{LOGIN}\r\n".encode())
    return path


@pytest.fixture
def start(start_target: Callable[..., Target]) -> Serve:
    def start(*flags: object) -> Web:
        port = free_port()
        return Web(start_target("--http", f"127.0.0.1:{port}", *flags), port)

    return start


def test_metrics_count_each_bdev_subsystem_host_and_core(
    start: Serve, host: Host, other_host: Host
) -> None:
    web = start(*TWO_CORES)
    disk = serve(web.tgt)
    ctrl = host.connect(disk)
    queues = [ctrl.io_queue(), ctrl.io_queue()]
    for n in range(6):
        queues[n % 2].run(spec.write(n, bytes(1024)))
    other_host.connect(disk).io_queue().run(spec.read(0, 4096))
    queues[0].close()
    wait_until(lambda: web.values("nvmf_host_io_queues", host=host.nqn) == [1])

    assert web.values("bdev_ops_total", bdev=disk.bdev) == [1, 6]
    assert web.values("bdev_bytes_total", bdev=disk.bdev, op="write") == [6144]
    assert web.values("bdev_size_bytes") == [4 << 20]
    assert web.values("nvmf_host_bytes_total", host=host.nqn) == [0, 6144]
    assert web.values("nvmf_host_commands_total", host=other_host.nqn) == [1, 0]
    assert web.values("nvmf_namespace_info", subsystem=disk.nqn, nsid="1", bdev=disk.bdev) == [1]
    busy = web.values("core_busy_seconds_total")
    assert len(busy) == len(web.tgt.rpc("framework_get_reactors")["reactors"])
    assert 0 < sum(busy) < TIMEOUT

    host.close()
    wait_until(lambda: web.values("nvmf_subsystem_controllers", subsystem=disk.nqn) == [1])
    assert web.values("nvmf_subsystem_bytes_total", subsystem=disk.nqn) == [4096, 6144]


def test_the_histogram_puts_a_delay_in_its_bucket(start: Serve, host: Host) -> None:
    web = start()
    web.tgt.rpc("bdev_set_options", bdev_auto_examine=False)  # its reads would be counted
    delays = {f"{kind}_{op}_latency": 5000 for kind in ("avg", "p99") for op in ("read", "write")}
    web.tgt.rpc("bdev_delay_create", name="Slow", base_bdev_name=create_bdev(web.tgt), **delays)
    queue = host.connect(serve(web.tgt, "Slow")).io_queue()
    for _ in range(3):
        queue.run(spec.read(0, 512))
    slow = [s for s in web.samples() if "latency" in s.name and s.labels["bdev"] == "Slow"]
    buckets = {float(s.labels["le"]): s.value for s in slow[:-2]}
    total, count = (s.value for s in slow[-2:])
    assert list(buckets) == sorted(buckets) and list(buckets.values()) == sorted(buckets.values())
    assert (buckets[0.004096], buckets[float("inf")], count) == (0, 3, 3)
    assert total >= 0.015
    assert all(seen == 3 for bound, seen in buckets.items() if bound >= total)


def test_without_latency_no_request_is_timed(start: Serve, host: Host) -> None:
    web = start("--http-no-latency")
    host.connect(serve(web.tgt)).io_queue().run(spec.read(0, 512))
    assert web.values("bdev_ops_total", op="read") == [1]
    assert web.values("bdev_latency_seconds_count") == []
    assert web.tgt.rpc("bdev_get_iostat")["bdevs"][0]["read_latency_ticks"] == 0


def test_names_stay_text_in_labels(start: Serve) -> None:
    web = start()
    plain = ['a"} 1\ngyre_forged{x="', "back\\slash\\", "\N{SNOWMAN}, {x}=#"]
    many = [f"Null{n}" for n in range(70)]
    for name in [*plain, "\x1b[2J\r", *many]:
        web.tgt.rpc("bdev_null_create", name=name, num_blocks=8, block_size=512)
    samples = web.samples()
    shown = [s.labels["bdev"] for s in samples if s.name == "gyre_bdev_size_bytes"]
    assert shown == [*plain, "\\x1b[2J\\x0d", *many]
    assert not any(s.name == "gyre_forged" for s in samples)


def test_health_fails_while_the_state_cannot_be_saved(start: Serve, tmp_path: Path) -> None:
    web = start("--state", "state")
    assert web.ask("GET", "/healthz") == (200, "ok\n")
    (obstacle := tmp_path / "state.new").mkdir()
    with pytest.raises(RpcError):
        create_bdev(web.tgt)
    assert web.ask("GET", "/healthz")[0] == 503
    assert web.values("state_saved") == [0]
    obstacle.rmdir()
    web.tgt.rpc("state_retry")
    assert web.ask("HEAD", "/healthz") == (200, "")


def test_rpc_is_off_without_credentials(start: Serve) -> None:
    web = start()
    assert web.ask("POST", "/", json.dumps(CREATE), **basic(LOGIN))[0] == 403
    assert web.ask("GET", "/")[0] == 404
    assert web.ask("DELETE", "/metrics")[0] == 405
    assert web.tgt.rpc("bdev_get_bdevs") == []


def test_only_the_right_login_makes_calls(start: Serve, logins: Path) -> None:
    web = start("--http-credentials", logins)
    wrong = [basic(login) for login in ("", ":", LOGIN[:-1], LOGIN + "x", "csi:secret", "x" * 3000)]
    for headers in [{}, {"Authorization": "Basic !"}, {"Authorization": "Bearer x"}, *wrong]:
        assert web.ask("POST", "/", json.dumps(CREATE), **headers)[0] == 401
    page = basic(LOGIN) | {"Origin": "http://example.com"}
    assert web.ask("POST", "/", json.dumps(CREATE), **page)[0] == 403
    assert web.tgt.rpc("bdev_get_bdevs") == []
    assert web.ask("POST", "/", json.dumps(CREATE), **basic("other:secret")) == (200, "")
    assert len(web.tgt.rpc("bdev_get_bdevs")) == 1
    assert "secret" not in web.tgt.log()


def test_posts_are_answered_as_on_the_socket_and_saved(start: Serve, logins: Path) -> None:
    web = start("--http-credentials", logins, "--state", "state")
    assert web.post(CREATE | {"id": 7}) == {"jsonrpc": "2.0", "id": 7, "result": "Disk"}
    replies = web.post([CREATE | {"id": 1}, {"method": "absent", "id": 2}])
    assert [reply["error"]["code"] for reply in replies] == [-17, -32601]
    for body in ("", "{", "[" * 1000):
        assert "-32700" in web.ask("POST", "/", body, **basic(LOGIN))[1]
    chunks = iter([b'{"id": 1, "method": "bdev_', b'get_bdevs"}'])
    assert '"Disk"' in web.ask("POST", "/any/path", chunks, **basic(LOGIN))[1]
    web.tgt.kill()
    assert start("--state", "state").tgt.rpc("bdev_get_bdevs")[0]["name"] == "Disk"


def test_the_allowed_methods_hold_for_http_too(start: Serve, logins: Path) -> None:
    web = start("--http-credentials", logins, "--rpcs-allowed", "rpc_get_methods")
    assert web.post(CREATE | {"id": 1})["error"]["code"] == -32601


def test_a_stop_answers_the_calls_in_progress(start: Serve, logins: Path) -> None:
    web = start("--http-credentials", logins, "--wait-for-rpc")
    with ThreadPoolExecutor(1) as pool, web.dial():
        waiting = pool.submit(web.post, [CREATE, {"method": "framework_wait_init", "id": 1}])
        wait_until(lambda: web.tgt.rpc("bdev_get_bdevs"))
        kill = {"method": "spdk_kill_instance", "params": {"sig_name": "SIGTERM"}, "id": 1}
        assert web.post(kill)["result"] is True
        assert "error" in waiting.result()[0]
        assert web.tgt.process.wait(TIMEOUT) == 0


def test_requests_are_bounded_in_size(start: Serve, logins: Path) -> None:
    web = start("--http-credentials", logins)
    assert web.ask("POST", "/", **basic(LOGIN), **{"Content-Length": str(17 << 20)})[0] == 413
    with pytest.raises(ConnectionError):
        web.ask("POST", "/", iter([b" " * (1 << 20)] * 17), **basic(LOGIN))
    with suppress(ConnectionError):
        assert web.ask("GET", "/healthz", Padding="x" * 40_000)[0] == 431
    assert web.ask("GET", "/healthz")[0] == 200


def test_connections_are_bounded_in_number_and_in_time(start: Serve) -> None:
    web = start()
    with ExitStack() as stack:
        held = [stack.enter_context(web.dial()) for _ in range(64)]
        with pytest.raises(ConnectionError):
            web.ask("GET", "/healthz")
        held[0].sendall(b"GET /healthz HTTP/1.1\r\nDrip: ")

        def dripping_is_cut_off() -> bool:
            with suppress(ConnectionError):
                held[0].sendall(b"x")
            return bool(select.select(held[:1], [], [], 0.2)[0])

        wait_until(dripping_is_cut_off)
        assert all(connection.recv(1) == b"" for connection in held[1:])
        assert web.ask("GET", "/healthz")[0] == 200


@pytest.mark.parametrize(
    ("text", "mode", "complaint"),
    [
        ("user:hush\n", 0o640, "chmod it 600"),
        ("\n", 0o600, "no USER:PASSWORD"),
        ("user:fine\nhush\n", 0o600, "logins:2:"),
        ("hush:\n", 0o600, "logins:1:"),
    ],
)
def test_bad_credentials_stop_the_start(logins: Path, text: str, mode: int, complaint: str) -> None:
    logins.write_text(text)
    logins.chmod(mode)
    flags = ("--http", f"127.0.0.1:{free_port()}", "--http-credentials", logins)
    errors = run("nvmf_tgt", "--no-rpc-server", *flags, status=1).stderr
    assert complaint in errors and "hush" not in errors


def test_an_address_that_cannot_be_served_stops_the_start() -> None:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        in_use = f"127.0.0.1:{taken.getsockname()[1]}"
        for address, complaint in ((in_use, "in use"), ("9420", "HOST:PORT")):
            done = run("nvmf_tgt", "--no-rpc-server", "--http", address, status=1)
            assert complaint in done.stderr
