"""Generates pytest projects, and compares `accelci run` with plain pytest on them."""
