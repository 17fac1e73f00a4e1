"""Compiling generated C and calling it from Python."""
