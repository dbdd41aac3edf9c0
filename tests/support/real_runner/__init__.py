"""GitHub's own runner and workflow parser, and the loopback service that gives the runner its jobs."""
