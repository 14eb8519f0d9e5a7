"""opcheck's own specs. Every `Spec` at the top level of a module here is an operator."""
