"""Descriptions of a job's work."""
