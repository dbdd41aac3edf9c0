"""Warm starts for the Python processes that tests start. docs/warm-starts.md has the overview."""
