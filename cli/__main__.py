"""Lets `python -m opcheck.cli` stand for `opcheck`."""

from opcheck.cli import main

if __name__ == "__main__":
    main(prog_name="opcheck")
