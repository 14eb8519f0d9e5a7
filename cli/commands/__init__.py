"""One module for each command, named after it, which defines `command`.

`opcheck --help` imports them all, so each imports NumPy and the frameworks inside its function.
"""
