"""A probe for each row of docs/limits.md.

A probe is given the row's figure. It goes just past that, and returns all that the target said.
Unless the refusal names the figure, it first shows that the figure itself is allowed.
"""

from . import bdevs, control, driver, http, iscsi, nvmf, vhost
from .rig import COSTLY, PROBES, Rig

__all__ = [
    "COSTLY",
    "PROBES",
    "Rig",
    "bdevs",
    "control",
    "driver",
    "http",
    "iscsi",
    "nvmf",
    "vhost",
]
