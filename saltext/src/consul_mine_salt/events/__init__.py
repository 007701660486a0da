"""Firing Salt events when an answer or a host changes."""
