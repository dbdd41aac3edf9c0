"""Compares the ranks' logs of collectives, to find mismatches, deadlocks and leftover calls. Pure."""
