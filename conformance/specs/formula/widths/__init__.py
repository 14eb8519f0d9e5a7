"""A module owns its weights, so to try other widths of those it is built anew."""
