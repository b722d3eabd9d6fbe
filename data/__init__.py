"""Readers, demo sets and the batch stream. Nothing here knows a model."""
