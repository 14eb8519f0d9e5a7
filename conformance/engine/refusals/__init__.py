"""What follows when cases do not run: which refusals are faults, and what is left unchecked."""
