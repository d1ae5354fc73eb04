"""Measures userns-guard beside its peers, on loopback. docs/performance.md gives the method. Linux only."""
