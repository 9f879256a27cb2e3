"""What a release promised still holds: methods, parameters, replies' fields, metrics and flags.

Each file in test/baseline has one promise a line. None may go, and `make baselines` adds those that
are new. The schema does not give an integer's width, so one that shrinks is not seen here.
"""

import copy
import json
import os
import random
import re
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import pytest

import fio_engines
from nvme_host.disk import with_transport
from rpc import SCHEMA, Param
from stress.soak import stacks
from stress.soak.clients import CLIENTS
from support import ROOT, TIMEOUT, free_port, program

METHODS = [json.loads(line) for line in SCHEMA.read_text().splitlines()]
PROGRAMS = ("nvmf_tgt", "bdevperf", "nvme_perf", "nvme_identify", "blob_tool")
SCRIPTS = ("rpc.py", "gyre_top.py")


def keep(name, promises, broken=lambda old, new: sorted(old - new)):
    path = ROOT / "test/baseline" / name
    old = set(path.read_text().splitlines())
    assert not broken(old, promises), "these promises are broken"
    if os.environ.get("GYRE_WRITE_BASELINES"):
        path.write_text("".join(f"{line}\n" for line in sorted(promises)))
    else:
        assert not promises - old, "these promises are new; run make baselines"


def walk(params):
    for param in params:
        yield param
        yield from walk(param.fields)


def method_promises(methods):
    promises = set()
    for method in methods:
        name, params = method["name"], list(walk(map(Param, method["params"])))
        promises.add(f"{name} . prints {method['print']}")
        if "old_name" in method:
            promises.add(f"{name} . alias {method['old_name']}")
        positionals = [param for param in params if param.positional]
        for param in params:
            schema = param.schema
            facts = [f"type {param.type}"]
            facts += [
                f"{k} {json.dumps(schema[k])}" for k in ("default", "old_name") if k in schema
            ]
            facts += [f"{key} {schema[key]}" for key in ("min", "max", "kind") if key in schema]
            facts += ["default null"] * ("default" not in schema and "required" not in schema)
            facts += ["required"] * schema.get("required", False)
            facts += [f"choices {','.join(schema['choices'])}"] if "choices" in schema else []
            facts += [f"unit {param.unit}"] if param.unit else []
            if param in positionals:
                facts.append(f"position {positionals.index(param)}")
            elif not param.hidden:
                facts += [f"flag {flag}" for flag in param.flags]
                facts += [f"off_flag {flag}" for flag in param.off_flags]
            promises |= {f"{name} {param.dest} {fact}" for fact in facts}
    return promises


# A restriction may be eased, or go. For each: whether a new value allows all that the old did.
RESTRICTIONS = {
    "required": lambda old, new: True,
    "min": lambda old, new: int(new) <= int(old),
    "max": lambda old, new: int(new) >= int(old),
    "choices": lambda old, new: set(old.split(",")) <= set(new.split(",")),
    "kind": lambda old, new: old == "unsupported",
}


def method_breaks(old, new):
    def parse(line):
        method, param, key, value = [*line.split(" ", 3), ""][:4]
        return (method, param, key), value

    was = dict(map(parse, old))
    breaks = [f"gone: {line}" for line in old - new if parse(line)[0][2] not in RESTRICTIONS]
    # Without a min, an integer starts at 0.
    now = dict(map(parse, new))
    lows = {fact for fact, value in was.items() if fact[2] == "min" and int(value) < 0}
    breaks += [f"gone: {' '.join(fact)}" for fact in lows - now.keys()]
    for line in new - old:
        (method, param, key), value = parse(line)
        if key not in RESTRICTIONS:
            continue
        if (method, param, key) in was:
            narrower = not RESTRICTIONS[key](was[method, param, key], value)
        elif key == "required":
            parent = param.rpartition(".")[0]
            narrower = ((method, parent, "type") if parent else (method, ".", "prints")) in was
        else:
            narrower = (method, param, "type") in was
        breaks += [f"narrower: {line}"] * narrower
    return sorted(breaks)


def test_every_method_takes_what_it_took():
    keep("methods.txt", method_promises(METHODS), method_breaks)


@pytest.mark.parametrize(
    ("param", "change", "is_a_break"),
    [
        ("block_size", {"min": 4096}, True),
        ("block_size", {"max": 4096}, True),
        ("block_size", {"name": "sector_size"}, True),
        ("block_size", {"cli": "--block-size"}, True),
        ("uuid", {"required": True}, True),
        ("uuid", {"default": "x"}, True),
        ("uuid", {"type": "integer"}, True),
        ("uuid", {"cli": "-U"}, True),
        ("md_size", {"default": 8}, True),
        ("md_size", {"kind": "tuning"}, True),
        ("new", {"required": True}, True),
        ("new", {"max": 1}, False),
        ("block_size", {"min": 1, "required": False, "help": "Other words"}, False),
        ("uuid", {"cli": "-u -U"}, False),
    ],
)
def test_the_comparison_tells_a_break_from_an_addition(param, change, is_a_break):
    (old,) = (method for method in METHODS if method["name"] == "bdev_null_create")
    new = copy.deepcopy(old)
    new["params"].append({"name": "new", "type": "integer"})
    next(p for p in new["params"] if p["name"] == param).update(change)
    assert bool(method_breaks(method_promises([old]), method_promises([new]))) == is_a_break


def fields(value, path):
    if isinstance(value, dict):
        return {line for key in value for line in fields(value[key], f"{path}.{key}")}
    if isinstance(value, list):
        return {line for item in value for line in fields(item, f"{path}[]")} | {f"{path} list"}
    kinds = {bool: "bool", int: "number", float: "number", str: "string"}
    return set() if value is None else {f"{path} {kinds[type(value)]}"}


def test_every_reply_keeps_its_fields(start_target, tmp_path):
    port = free_port()
    tgt = start_target("--http", f"127.0.0.1:{port}", "--state", "state")
    tgt.rpc("bdev_nvme_set_options", io_path_stat=True)
    built = stacks.build(with_transport(tgt), tmp_path)
    clients = [k(tgt, tmp_path, built.parts(n), random.Random(0)) for n, k in enumerate(CLIENTS)]
    for number, client in enumerate(clients):
        client.serve(built.parts(number)[0])
        client.connect()
        client.flush()
    (tmp_path / "key").touch(0o600)
    (tmp_path / "key").write_text("secret")
    tgt.rpc("keyring_file_add_key", name="Key", path=str(tmp_path / "key"))
    tgt.rpc("iscsi_create_auth_group", tag=1, secrets=[{"user": "u", "secret": "s" * 12}])
    tgt.rpc("nvmf_discovery_add_referral", address=built.paths[0].params)
    subsystem = {"nqn": built.paths[0].nqn}
    calls = {
        "bdev_dedup_get_stats": {"name": "Dedup"},
        "bdev_nvme_get_path_iostat": {"name": f"{stacks.REMOTE}n1"},
        "bdev_raid_get_bdevs": {"category": "all"},
        "bdev_wlog_get_stats": {"name": "Logged"},
        **{f"nvmf_subsystem_get_{x}": subsystem for x in ("controllers", "listeners", "qpairs")},
    }
    for method in METHODS:
        name, needs_nothing = method["name"], not any("required" in p for p in method["params"])
        if "_get_" in name and needs_nothing:
            calls.setdefault(name, {})
    replies = [fields(tgt.rpc(name, **params), name) for name, params in calls.items()]
    with closing(HTTPConnection("127.0.0.1", port, TIMEOUT)) as web:
        web.request("GET", "/metrics")
        metrics = re.findall(r"^# TYPE (.*)", web.getresponse().read().decode(), re.MULTILINE)
    replies.append({f"/metrics {metric}" for metric in metrics})
    for client in clients:
        client.vanish()
    keep("replies.txt", set().union(*replies))


def test_every_program_keeps_its_flags():
    promises = set()
    for path in (*map(program, PROGRAMS), *(ROOT / "scripts" / name for name in SCRIPTS)):
        text = subprocess.check_output([path, "--help"], text=True)
        for spellings in re.findall(r"^  (-\S+(?: \S+)*)", text, re.MULTILINE):
            value = "" if spellings.split()[-1].startswith("-") else " VALUE"
            flags = re.findall(r"(?:^|, )(-[\w-]+)", spellings)
            promises |= {f"{path.name} {flag}{value}" for flag in flags}
        listing = text.lower().partition("\ncommands:\n")[2].partition("\n\n")[0]
        commands = set(re.findall(r"^  (\w+)", listing, re.MULTILINE))
        promises |= {f"{path.name} {name}" for name in commands - {m["name"] for m in METHODS}}
    keep("flags.txt", promises)


@fio_engines.needs_engines
def test_the_fio_engines_keep_their_options():
    promises = set()
    for name, path in fio_engines.FILES.items():
        command = ["fio", f"--enghelp={path}"]
        text = subprocess.check_output(command, text=True, env=fio_engines.environment(name))
        promises |= {f"{name} {option}" for option in re.findall(r"^(\w+) *:", text, re.MULTILINE)}
    keep("fio.txt", promises)
