"""A session in each protocol is cut at every byte, and left stalled when the target stops."""

import os
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from support import LONG, SEED, free_port
from teardown import census
from teardown.knife import Knife, cuts
from teardown.ledger import Ledger
from teardown.sessions import BLOCK, LOGIN, SESSIONS, Site

# Cuts between two counts. They follow each other at once, so one teardown overlaps the next set-up.
BATCH = 64
# The seed picks FIN or RST for each byte of these. The others get both.
COSTLY = ("nvme-digests", "nvme-dhchap", "nvme-tls")


@pytest.fixture
def site() -> Iterator[Site]:
    # Not under pytest's tmp_path, which can outgrow a socket address.
    with tempfile.TemporaryDirectory(prefix="gyre-") as name:
        folder, port = Path(name), free_port()
        (folder / "logins").touch(0o600)
        (folder / "logins").write_text(LOGIN)
        tgt = census.start(folder, "--http", f"127.0.0.1:{port}", "--http-credentials", "logins")
        try:
            (folder / "disk").touch()
            os.truncate(folder / "disk", 64 << 20)
            tgt.rpc("bdev_aio_create", name="File", filename="disk", block_size=BLOCK)
            yield Site(tgt, folder, port, "File", Ledger(BLOCK))
        finally:
            print(tgt.log())
            tgt.stop()


@pytest.mark.parametrize("protocol", SESSIONS)
def test_a_session_may_be_cut_at_every_byte(site: Site, protocol: str, record_property) -> None:
    session = SESSIONS[protocol](site)
    counts = census.Census(site.tgt)
    whole = Knife(session)
    whole.close()
    plan = list(cuts(whole.ends, both_ways=protocol not in COSTLY))
    record_property("cuts", len(plan))
    for first in range(0, len(plan), BATCH):
        batch = plan[first : first + BATCH]
        for at, manner in batch:
            try:
                Knife(session, at).close(manner)
            except Exception as error:
                raise AssertionError(f"the session for a {manner} at byte {at}") from error
        step = f"cuts at bytes {batch[0][0]} to {batch[-1][0]}"
        counts.check(step)
        site.ledger.verify_file(site.folder / "disk", step)
    Knife(session).close()


@pytest.mark.parametrize("protocol", SESSIONS)
def test_peers_that_fall_silent_hold_up_neither_the_next_nor_the_exit(
    site: Site, protocol: str
) -> None:
    session = SESSIONS[protocol](site)
    whole = Knife(session)
    whole.close("FIN")
    places = random.Random(SEED).sample(range(1, whole.ends[-1]), 16 if LONG else 4)
    if protocol.startswith("vhost"):
        places = [whole.ends[-2] + 12]  # between a header and its payload
    silent = [Knife(session, at) for at in places]
    Knife(session).close()
    silent.append(Knife(session, places[0]))
    site.tgt.stop()
    for knife in silent:
        knife.close()
    site.ledger.verify_file(site.folder / "disk", "SIGTERM")
