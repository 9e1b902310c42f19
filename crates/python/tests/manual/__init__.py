"""Runs the manual's pages as a reader would. `test_manual.py` gives the rules."""
