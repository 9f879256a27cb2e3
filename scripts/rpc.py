#!/usr/bin/env python3
"""Calls a running Gyre program. The commands come from its method tables, by way of a schema."""

import argparse
import difflib
import json
import os
import re
import shlex
import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

SCHEMA = Path(__file__).resolve().with_name("rpc_schema.jsonl")
DEFAULT_SOCKET = "/var/tmp/spdk.sock"
MIB = 1 << 20

Json = dict[str, Any]


class Failure(Exception):
    """A mistake in the input, or a program that cannot be reached."""


class Refusal(Exception):
    """An error reply. Scripts parse its text, so that keeps SPDK's layout and goes to stdout."""

    def __init__(self, request: Json, error: Json) -> None:
        lines = ["request:", pretty(request), "Got JSON-RPC error response", "response:"]
        super().__init__("\n".join([*lines, pretty(error)]))
        self.error = error


def pretty(value: object) -> str:
    return json.dumps(value, indent=2)


class Client:
    """One connection, made at the first call."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.replies: Iterator[bytes] | None = None
        self.socket: socket.socket | None = None
        self.last_id = 0

    def open(self) -> socket.socket:
        address, timeout = self.options.address, self.options.timeout
        if "/" not in address and not os.path.exists(address) and not address.endswith(".sock"):
            pair = re.fullmatch(r"(?:\[(.+)\]|([^:]+)):(\d+)", address)
            host, port = (pair[1] or pair[2], pair[3]) if pair else (address, self.options.port)
            return socket.create_connection((host, int(port)), timeout)
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(address)
        except OSError:
            connection.close()
            raise
        connection.settimeout(timeout)
        return connection

    def connect(self) -> socket.socket:
        retries = self.options.retries
        while True:
            try:
                return self.open()
            except (OSError, OverflowError, UnicodeError) as error:
                if retries <= 0:
                    hint = "Is the program running? -s chooses another socket."
                    if isinstance(error, PermissionError):
                        hint = "Only the user who started the program, or root, may call it."
                    place = self.options.address
                    raise Failure(f"Error while connecting to {place}: {error}\n{hint}") from None
            retries -= 1
            time.sleep(0.2)

    def call(self, method: str, params: Json, shown: Json | None = None) -> Any:
        """Return the result; None in a dry run. `shown` stands for params in messages."""
        shown = params if shown is None else shown
        if self.options.dry_run:
            print("Request:\n" + pretty({"method": method, "params": params}))
            return None
        if not self.socket or not self.replies:
            self.socket = self.connect()
            self.replies = self.socket.makefile("rb")
        self.last_id += 1
        request = {"jsonrpc": "2.0", "method": method, "id": self.last_id}
        if self.options.verbose != "ERROR":
            print("request:", pretty(request | {"params": shown}), file=sys.stderr)
        try:
            self.socket.sendall(json.dumps(request | {"params": params or None}).encode())
            line = next(self.replies, b"")
        except TimeoutError:
            limit = f"{self.options.timeout:g} s"
            raise Failure(f"{method}: no reply in {limit}; it may still finish. See -t.") from None
        except OSError as error:
            raise Failure(f"{method}: lost the connection: {error}") from None
        if not line and method == "spdk_kill_instance":
            return None
        try:
            reply = json.loads(line)
        except ValueError:
            raise Failure(f"{method}: the program closed the connection, or is not Gyre") from None
        if self.options.verbose != "ERROR":
            print("response:", pretty(reply), file=sys.stderr)
        if "error" in reply:
            raise Refusal(shown | {"method": method, "req_id": self.last_id}, reply["error"])
        return reply["result"]


def integer(text: str) -> int:
    return int(text, 16 if text.lower().startswith("0x") else 10)


def size_in_mib(text: str) -> int:
    """Return bytes."""
    if not re.fullmatch(r"\d+|\d*\.\d+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of MiB, such as 64")
    return int(float(text) * MIB) if "." in text else int(text) * MIB


def split_list(text: str) -> list[str]:
    return text.replace(",", " ").split()


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def key_and_value(text: str) -> list[tuple[str, str]]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("give KEY=VALUE")
    return [(key, value)]


class Param:
    """A method's parameter, and its spelling as <gyre/rpc.h> describes it."""

    def __init__(self, schema: Json, path: str = "", needed: bool = True) -> None:
        self.schema = schema
        self.name: str = schema["name"]
        self.type: str = schema["type"]
        self.dest = path + self.name
        self.required = needed and schema.get("required", False)
        self.fields = [Param(f, self.dest + ".", self.required) for f in schema.get("fields", [])]

        words = schema.get("cli", "").split()
        self.hidden = "-" in words
        self.joined = ":" in words
        self.unit = next((w.removeprefix("MiB/") for w in words if w.startswith("MiB/")), None)
        self.positional = next((w for w in words if re.fullmatch(r"\w[\w-]*", w)), None)
        self.flags = [w for w in words if re.match(r"-.", w)]
        self.off_flags = [w[1:] for w in words if w.startswith("!")]
        if not any(flag.startswith("--") for flag in self.flags + self.off_flags):
            only_off = self.off_flags and not self.flags
            (self.off_flags if only_off else self.flags).append("--" + self.name.replace("_", "-"))

        one_sense = not (self.flags and self.off_flags) and "?" not in words
        self.always = not self.hidden and ("=" in words or (self.type == "bool" and one_sense))
        if self.type == "bool" and ("?" in words or (schema.get("default") and one_sense)):
            longs = [flag for flag in self.flags if flag.startswith("--")]
            self.off_flags += [f"--no-{flag[2:]}" for flag in longs[:1]]

    def describe(self) -> str:
        """One sentence of help, with the limits and the default."""
        schema = self.schema
        default = json.dumps(schema.get("default")).strip('"')
        if schema.get("kind") == "tuning":
            return "Accepted, but has no effect"
        if schema.get("kind") == "unsupported":
            return f"Not supported; accepted only at its default, {default or 'empty'}"
        notes = ["typed in MiB"] if self.unit else []
        if "choices" in schema:
            notes.append("one of " + ", ".join(schema["choices"]))
        unit = {"integer": "", "string": " bytes"}.get(self.type, " items")
        for key, words in (("min", "at least"), ("max", "at most")):
            if key in schema and not self.unit:
                notes.append(f"{words} {schema[key]}{unit}")
        if schema.get("default"):
            notes.append(f"default {default}")
        text: str = schema.get("help", "")
        return f"{text} ({'; '.join(notes)})" if notes else text

    def parse_objects(self, text: str) -> list[Any]:
        """Read JSON, or "key:value key:value, key:value ..." with commas between objects."""
        if text.lstrip().startswith(("[", "{")):
            value = json.loads(text)
            return value if isinstance(value, list) else [value]
        if len(self.fields) == 1 and f"{self.fields[0].name}:" not in text:
            return [{self.fields[0].name: item} for item in split_list(text)]
        typed = {f.name for f in self.fields if f.type in ("integer", "bool")}
        objects = [[pair.split(":", 1) for pair in item.split()] for item in text.split(",")]
        if self.joined:
            names = [field.name for field in self.fields]
            rows = (item.rsplit(":", len(names) - 1) for item in split_list(text))
            objects = [[list(pair) for pair in zip(names, row, strict=True)] for row in rows]
        return [{k: json_or_text(v) if k in typed else v for k, v in o} for o in objects if o]

    def parse_switches(self, text: str) -> Json:
        """Read the names of the fields that are true."""
        names = [field.name for field in self.fields] if text == "all" else split_list(text)
        return dict.fromkeys(names, True)

    def add_to(self, parser: argparse.ArgumentParser) -> None:
        if self.hidden:
            return
        if self.type == "object" and self.schema.get("cli"):
            names = ", ".join(field.name for field in self.fields)
            text = f"Sets these to true, or all: {names}"
            parser.add_argument(*self.flags, dest=self.dest, type=self.parse_switches, help=text)
            return
        if self.type == "object":
            for field in self.fields:
                field.add_to(parser)
            return
        options: Json = {"help": self.describe().replace("%", "%%")}
        if self.type == "bool":
            for flags, sense in ((self.flags, True), (self.off_flags, False)):
                if flags:
                    options["const"] = sense
                    if not sense:
                        options["help"] = f"Sends {self.name}=false. {options['help']}"
                    parser.add_argument(*flags, dest=self.dest, action="store_const", **options)
            return

        def objects(text: str) -> list[Any]:
            return self.parse_objects(text)

        readers: dict[str, Callable[[str], Any]] = {
            "integer": size_in_mib if self.unit else integer,
            "strings": split_list,
            "objects": objects,
            "map": key_and_value,
            "any": json_or_text,
        }
        options["type"] = readers.get(self.type, str)
        is_list = self.type in ("strings", "objects", "map")
        if self.positional:
            counts = ("*", "+") if is_list else ("?", None)
            options |= {"metavar": self.positional, "nargs": counts[self.required]}
            parser.add_argument(self.dest, **options)
        else:
            options |= {"metavar": self.name.upper(), "action": "append" if is_list else "store"}
            parser.add_argument(*self.flags, dest=self.dest, required=self.required, **options)

    def value(self, given: Json) -> Any:
        """What the command line says about it, or None."""
        if self.type == "object" and not self.schema.get("cli"):
            any_given = any(field.value(given) is not None for field in self.fields)
            return gather(self.fields, given) if any_given or self.required else None
        value = given.get(self.dest)
        if self.type in ("strings", "objects"):
            return [item for group in value for item in group] if value else None
        if self.type == "map":
            return dict(pair for group in value for pair in group) if value else None
        return value


def gather(params: list[Param], given: Json) -> Json:
    """Build a request's params from a parsed command line."""
    values = {}
    for param in params:
        value = param.value(given)
        if value is None and param.always:
            value = param.schema.get("default", False if param.type == "bool" else None)
        if value is not None:
            values[param.name] = value
    defaults = {param.name: param.schema.get("default") for param in params}
    for param in params:
        if param.unit and param.name in values:
            unit = values.get(param.unit, defaults[param.unit])
            if not unit or unit < 0:
                raise Failure(f"{param.unit} must be more than 0")
            values[param.name] //= unit
    return values


def without_secrets(params: list[Param], values: Json) -> Json:
    shown = dict(values)
    for param in params:
        if param.name in values and param.schema.get("secret"):
            shown[param.name] = "(secret)"
        elif param.name in values and param.type == "object":
            shown[param.name] = without_secrets(param.fields, values[param.name])
    return shown


def command_parser(name: str, description: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(prog=f"rpc.py {name}", description=description + ".")


def with_hyphens(words: Sequence[str]) -> list[str]:
    """Long options may be spelt with underscores."""
    return [re.sub(r"^--[\w-]+", lambda name: name[0].replace("_", "-"), word) for word in words]


def run_method(client: Client, method: Json, words: list[str]) -> None:
    parser = command_parser(method["name"], method["help"])
    params = [Param(schema) for schema in method["params"]]
    for param in params:
        param.add_to(parser)
    parser.usage = parser.format_usage().removeprefix("usage: ").rstrip()
    values = gather(params, vars(parser.parse_intermixed_args(words)))
    result = client.call(method["name"], values, without_secrets(params, values))
    if client.options.dry_run or method["print"] == "nothing":
        return
    if method["print"] == "text" and isinstance(result, str):
        print(result)
    elif method["print"] == "text" and isinstance(result, list):
        print(shlex.join(map(str, result)))
    else:
        print(pretty(result))


def save_config(client: Client, parser: argparse.ArgumentParser, words: list[str]) -> None:
    """Prints the config that recreates what exists now"""
    parser.add_argument("-s", "--subsystems", type=split_list, help="Only these, and their needs")
    options = parse_save_options(parser, words)
    config = client.call("framework_save_config", {})
    if config and options.subsystems:
        needs = {
            s["subsystem"]: s["depends_on"] for s in client.call("framework_get_subsystems", {})
        }
        for name in options.subsystems:  # the list grows as it is walked
            if name not in needs:
                raise Failure(f'there is no section "{name}"; there are: {", ".join(needs)}')
            options.subsystems += needs[name]
        kept = [s for s in config["subsystems"] if s["subsystem"] in options.subsystems]
        config = {"subsystems": kept}
    if config:
        print(json.dumps(config, indent=options.indent))


def save_subsystem_config(
    client: Client, parser: argparse.ArgumentParser, words: list[str]
) -> None:
    """Prints one section of that config"""
    parser.add_argument("-n", "--name", required=True, help="The section")
    options = parse_save_options(parser, words)
    calls = client.call("framework_get_config", {"name": options.name})
    if calls is not None:
        print(json.dumps({"subsystem": options.name, "config": calls}, indent=options.indent))


def parse_save_options(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    parser.add_argument("-i", "--indent", type=int, default=2, help="Negative for a single line")
    parser.add_argument("--with-batches", action=argparse.BooleanOptionalAction, help="No effect")
    options = parser.parse_args(words)
    options.indent = None if options.indent < 0 else options.indent
    return options


def load_config(client: Client, parser: argparse.ArgumentParser, words: list[str]) -> None:
    """Applies a config, JSON or INI, and ends the wait of --wait-for-rpc"""
    load_subsystem_config(client, parser, words)
    try:
        client.call("framework_start_init", {})
    except Refusal as refusal:
        if refusal.error["code"] != -32601:  # not every program has it, or allows it
            raise


def load_subsystem_config(
    client: Client, parser: argparse.ArgumentParser, words: list[str]
) -> None:
    """Applies one section of a config"""
    parser.add_argument("-j", "--json-conf", help="A file, or JSON itself; default: standard input")
    parser.add_argument("-i", "--include-aliases", action="store_true", help="No effect")
    source = parser.parse_args(words).json_conf
    try:
        if source is None:
            name, data = "stdin", sys.stdin.buffer.read()
        elif source.lstrip().startswith("{"):
            name, data = "--json-conf", os.fsencode(source)
        else:
            name, data = source[-100:], Path(source).read_bytes()
        # What is not UTF-8 is harmless in a comment, and the program refuses it in a string.
        text = data.decode(json.detect_encoding(data), "surrogateescape")
    except (OSError, UnicodeError) as error:
        raise Failure(f"cannot read the config: {error}") from None
    text = re.sub("[\udc80-\udcff]", r"\\udcff", text)
    client.call("framework_load_config", {"text": text, "name": name}, {"name": name})


HELPERS = {
    helper.__name__: helper
    for helper in (load_config, load_subsystem_config, save_config, save_subsystem_config)
}


def known_methods() -> list[Json]:
    """A copy of this script that has no schema beside it still works, by asking the program."""
    return list(map(json.loads, SCHEMA.read_text().splitlines())) if SCHEMA.exists() else []


def find_method(client: Client, name: str, methods: list[Json]) -> Json:
    def named(among: list[Json]) -> Json | None:
        return next((m for m in among if name in (m["name"], m.get("old_name"))), None)

    method, trouble = named(methods), ""
    if not method and not client.options.dry_run:
        try:
            methods += client.call("rpc_get_schema", {})
        except (Failure, Refusal) as error:
            trouble = "" if methods else f"\n{error}"
        method = named(methods)
    if method:
        return method
    # Only a slip of the fingers: a method that Gyre lacks is no misspelling of another.
    close = difflib.get_close_matches(name, [*HELPERS, *(m["name"] for m in methods)], 1, 0.8)
    hint = f'did you mean "{close[0]}"?' if close else "--help lists them"
    print(f'rpc.py: there is no command "{name}"; {hint}{trouble}', file=sys.stderr)
    raise SystemExit(2)


def run_command(client: Client, words: list[str], methods: list[Json]) -> None:
    name, rest = words[0], with_hyphens(words[1:])
    if name in HELPERS:
        HELPERS[name](client, command_parser(name, str(HELPERS[name].__doc__)), rest)
    else:
        run_method(client, find_method(client, name, methods), rest)
    sys.stdout.flush()


def run_script(client: Client, methods: list[Json]) -> None:
    """Run a command per line of standard input, up to the first that fails."""
    for number, line in enumerate(sys.stdin, 1):
        text = line.lstrip("\ufeff").strip()
        if not text or text.startswith("#"):
            continue
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise Failure(f"stdin:{number}: {error}") from None
        try:
            run_command(client, words, methods)
        except Refusal:
            print(f"Exception:\n{text} <<<")
            raise


def main_parser(methods: list[Json]) -> argparse.ArgumentParser:
    commands = {m["name"]: m["help"] for m in methods} | {n: h.__doc__ for n, h in HELPERS.items()}
    listing = "\n".join(f"  {name:36} {commands[name]}" for name in sorted(commands))
    parser = argparse.ArgumentParser(
        usage="%(prog)s [OPTION...] COMMAND [ARGUMENT...]",
        description="Calls a running Gyre program. COMMAND --help describes a command.\n"
        "With no command, runs one for each line of standard input.",
        epilog="commands:\n" + listing.replace("%", "%%"),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "-s", dest="address", default=DEFAULT_SOCKET, help="socket, HOST or HOST:PORT (%(default)s)"
    )
    add("-p", dest="port", type=int, default=5260, help="port, for a HOST (%(default)s)")
    add("-t", dest="timeout", type=float, default=60, help="seconds to wait for a reply (60)")
    add("-r", dest="retries", type=int, default=0, help="try to connect again, every 0.2 s")
    add(
        "-v",
        dest="verbose",
        action="store_const",
        const="INFO",
        default="ERROR",
        help="trace calls",
    )
    add("--verbose", choices=["DEBUG", "INFO", "ERROR"], help="likewise, unless ERROR")
    add("--dry-run", action="store_true", help="print each request, and send nothing")
    add("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def main(argv: Sequence[str]) -> int:
    methods = known_methods()
    parser = main_parser(methods)
    options = parser.parse_args(["--dry-run" if word == "--dry_run" else word for word in argv])
    if not 0 < options.timeout < 1e9:
        parser.error("-t must be a positive number of seconds")
    if not options.words and sys.stdin.isatty():
        parser.print_help()
        return 1
    try:
        if options.words:
            run_command(Client(options), options.words, methods)
        else:
            run_script(Client(options), methods)
    except Refusal as refusal:
        print(refusal)
        return 1
    except Failure as failure:
        print(f"rpc.py: {failure}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os._exit(1)  # a normal exit would flush, and fail again
