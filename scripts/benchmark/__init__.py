"""The parts of scripts/bench.py. A module adds a study with @study; bench.py imports it."""
