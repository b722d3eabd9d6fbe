"""Plots, sheets, tables, stick figures and scores."""
