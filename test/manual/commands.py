"""Checks a command line without running it: its program, and Gyre's flags, methods and targets."""

import argparse
import contextlib
import functools
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from support import BUILD, ROOT

sys.path.append(str(ROOT / "scripts"))
import rpc

SHELL_WORDS = {"cd", "done", "export", "fi", "for", "kill", "umask", "wait", "."}
PREFIXES = {"sudo", "until", "while", "do", "if", "then"}
# What a reader has, and a machine that runs the tests need not.
ELSEWHERE = {"git", "iscsiadm", "man", "systemctl", "systemd-sysusers", "journalctl"}


def split(script: str) -> Iterator[list[str]]:
    """Each simple command's words. The lines that rpc.py reads are commands of rpc.py."""
    lines = iter(script.replace("\\\n", " ").splitlines())
    for line in lines:
        plain = re.sub(r"\$\([^()]*\)|\s\d?[<>]+&?\s*\S+", lambda m: "X" * (m[0][0] == "$"), line)
        lexer = shlex.shlex(plain, posix=True, punctuation_chars=";&|()")
        lexer.whitespace_split = True
        words: list[str] = []
        for word in [*lexer, ";"]:
            if word.strip(";&|()"):
                if words or not (word in PREFIXES or re.match(r"\w+=", word)):
                    words.append(word)
            elif words:
                yield words
                words = []
        if heredoc := re.search(r"<<'?(\w+)", line):
            for inner in iter(lines.__next__, heredoc[1]):
                if "rpc.py" in line:
                    yield ["rpc.py", *shlex.split(inner, comments=True)]


def own_program(word: str) -> Path | None:
    name = Path(word).name
    paths = [ROOT / "configure"] if name == "configure" else []
    # Plain perf is Linux's.
    paths += [] if word == "perf" else [BUILD / "bin" / name, ROOT / "scripts" / name]
    return next((path for path in paths if path.is_file() and os.access(path, os.X_OK)), None)


@functools.cache
def help_of(program: Path) -> str:
    done = subprocess.run([program, "--help"], capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def options_of(program: Path) -> list[list[str]]:
    """Each option's spellings."""
    terms = re.findall(r"(?m)^  (-.*?)(?:  |$)", help_of(program))
    return [re.findall(r"(?:^|, )(--?\w[\w-]*)", term) for term in terms]


def flag_faults(program: Path, words: list[str]) -> Iterator[str]:
    usage = help_of(program) + " --help"
    known = set(re.findall(r"(?<![\w-])--?\w[\w-]*", usage))
    for word in words:
        flag = word.partition("=")[0] if word.startswith("--") else word[:2]
        if program.name == "configure":
            if re.sub(r"^--(with|without|enable|disable)-|^--", "", flag) not in usage:
                yield f"configure has no {flag}"
        elif re.match(r"--?[A-Za-z]", word) and flag not in known:
            yield f"{program.name} has no {flag}"


def rpc_faults(words: list[str], whole: bool) -> Iterator[str]:
    said = io.StringIO()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said):
        try:
            methods = rpc.known_methods()
            options = rpc.main_parser(methods).parse_args(["--dry-run", *words])
            if options.words and options.words[0] not in ("COMMAND", "METHOD", *rpc.HELPERS):
                rpc.run_command(rpc.Client(options), options.words, methods)
        except (rpc.Failure, argparse.ArgumentError) as failure:
            yield str(failure)
        except SystemExit as stop:
            if stop.code and (whole or "are required" not in said.getvalue()):
                yield said.getvalue().strip().splitlines()[-1]


@functools.cache
def make_targets() -> set[str]:
    text = "".join(path.read_text() for path in [ROOT / "Makefile", *ROOT.glob("mk/*.mk")])
    return {name for rule in re.findall(r"(?m)^([\w -]+):(?!=)", text) for name in rule.split()}


def faults(words: list[str], whole: bool = True) -> Iterator[str]:
    """`whole` is false for a mention in a sentence, which may leave arguments out."""
    name, *rest = words
    if name.endswith("rpc.py"):
        yield from rpc_faults([word for word in rest if word != "..."], whole)
    elif program := own_program(name):
        yield from flag_faults(program, rest)
    elif name == "make" and "-C" not in rest:
        targets = (word for word in rest if re.fullmatch(r"[a-z][a-z-]*", word))
        yield from (f"make has no target {word}" for word in targets if word not in make_targets())
    elif whole and name not in SHELL_WORDS | ELSEWHERE and not name.startswith(("build/", "./")):
        path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
        if not (ROOT / name).is_file() and not shutil.which(name, path=path):
            yield f"there is no program {name}"
