"""Firing a Salt event when an answer changes."""
