"""What a rank can run besides pytest: a script, or the preflight's probe."""
