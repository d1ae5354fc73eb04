"""Measures userns-guard beside its peers, on loopback. CONTRIBUTING.md gives the method. Linux only."""
