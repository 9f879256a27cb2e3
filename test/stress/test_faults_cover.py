"""The fault tests leave out no method, and no call that can fail."""

import json
import re
import subprocess

from faults import methods
from support import BUILD, ROOT

# What Gyre imports and the injector does not wrap, by the reason.
UNWRAPPED = {
    "it computes, copies or frees": r"""
        _\w+ alphasort basename bsearch crc\w+ dirname dlerror exp expm1 explicit_bzero fm(ax|in)
        fnmatch free\w* gai_strerror getenv getnameinfo hton[ls] inet_\w+ localtime_r log log1p
        mem\w+ ntoh[ls] per_lcore\w+ pow qsort regexec regfree round rte_free rte_strerror
        sig\w+set sigismember sn?printf std(err|out) str(?!n?dup)\w+ tdelete tdestroy tfind tolower
        twalk_r vsnprintf""",
    "it cannot fail as Gyre calls it": r"""
        abort clock_gettime close(dir)? dlsym epoll_wait eventfd_(read|write) exit fclose fgets
        get(euid|pagesize|pid|random|rlimit|tid) io_destroy io_uring_queue_exit isatty kill readdir
        pthread_(?!create|key_create|setspecific)\w+ raise sched_getcpu sem_\w+ shutdown
        sig(action|nal|timedwait|wait) syscall sysinfo usleep numa_\w+
        rte_malloc_heap_get_socket""",
    "its failure can be reported nowhere": "fflush v?f?printf putc(har)? puts syslog",
    "it fails when the heap is full, which then grows": "rte_zmalloc_socket",
    "what it calls in turn is wrapped": r"rte_vhost_\w+ [A-Z][A-Z0-9]+(_\w+)?",
    "it needs an RDMA device": r"ibv_\w+ rdma_\w+",
    "only the benchmarks call it": "setenv",
}


def symbols(flag: str, *folders: str) -> set[str]:
    objects = [
        path
        for folder in folders
        for source in (ROOT / folder).rglob("*.c*")
        if (path := BUILD / "obj" / source.relative_to(ROOT).with_suffix(".o")).exists()
    ]
    return set(subprocess.check_output(["nm", "-j", flag, *objects], text=True).split())


def test_every_method_has_a_case():
    schema = (ROOT / "scripts" / "rpc_schema.jsonl").read_text().splitlines()
    cased = {case.name.split("-")[0] for case in methods.CASES + methods.STATE_CASES}
    assert {json.loads(line)["name"] for line in schema} == cased | set(methods.LEFT_OUT)


def test_every_call_that_can_fail_is_wrapped():
    product = ("lib", "module", "app/common", "app/nvmf_tgt")
    imported = symbols("--undefined-only", *product) - symbols("--defined-only", *product)
    wrapped = {name.removeprefix("__wrap_") for name in symbols("--defined-only", "test/stress")}
    excused = re.compile("|".join(" ".join(UNWRAPPED.values()).split()))
    assert {"malloc", "socket"} <= imported & wrapped
    assert not {name for name in imported - wrapped if not excused.fullmatch(name)}
