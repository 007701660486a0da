"""Answering `mine.get`."""
