"""The preset for a Paddle checkout: from changed sources to operators, with no entry for each."""
