"""The `opcheck` command."""

from opcheck.cli.app import main

__all__ = ["main"]
