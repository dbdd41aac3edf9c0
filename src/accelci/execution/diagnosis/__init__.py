"""Turns the ranks' messages into one outcome and its cause. Pure."""
