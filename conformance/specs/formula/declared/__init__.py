"""The catalogue's operators as declarations: a formula, and the calls to try it with."""
