"""Imports modules once, for many forks, so that each fork seems to import them itself."""
