"""Finds the programs of a launch that touch the same memory, and runs them in other orders.

A launch's accesses are logged (`accesses`) as its programs run (`scheduler`), and searched for
conflicts (`conflicts`). The engine repeats the call in some orders that reverse these (`orders`).
"""
