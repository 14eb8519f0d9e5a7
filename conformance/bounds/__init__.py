"""How far a result may be from the exact one: three error models, contracts, and the comparison."""
