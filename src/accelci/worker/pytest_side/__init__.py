"""The markers and fixtures, and the plugin that runs the tests which the supervisor names."""
