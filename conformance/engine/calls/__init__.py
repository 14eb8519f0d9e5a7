"""What happens inside a subject's worker: calls, with the checks that need no reference."""
