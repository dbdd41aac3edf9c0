"""Retries, the recording of results, and the files that a job writes."""
