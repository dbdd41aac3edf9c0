"""Compares the ranks' logs of collectives, to find mismatches, deadlocks and calls that are left over. Pure."""
