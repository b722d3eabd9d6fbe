"""Errors, the log, safe writes and locks. This package imports no other, and no framework."""
