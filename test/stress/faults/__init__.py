"""Fails each allocation and system call of a target in turn. docs/stress.md describes it."""
