"""Processes that run other people's kernels, and can be killed outright."""
