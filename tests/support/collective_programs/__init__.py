"""Seeded programs of collectives, and the ways to run them under accelci."""
