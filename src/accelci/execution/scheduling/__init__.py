"""Decides what runs next. Pure."""
