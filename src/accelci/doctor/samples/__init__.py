"""The programs that the checks run in the test interpreter: Python 3.9, torch and pytest only."""
