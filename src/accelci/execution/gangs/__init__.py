"""Starts processes and talks to them, on the host or in a container."""
