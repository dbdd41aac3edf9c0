"""Generates the workflows that `accelci init` writes."""
