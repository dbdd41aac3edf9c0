"""One driver per kind of suite."""
