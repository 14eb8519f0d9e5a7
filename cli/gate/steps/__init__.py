"""The steps of the gate that run no kernel."""
