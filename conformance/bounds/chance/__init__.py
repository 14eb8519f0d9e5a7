"""Tests of random results. Each has an exact or finite-sample bound on its false alarms."""
