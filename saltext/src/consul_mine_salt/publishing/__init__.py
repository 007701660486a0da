"""Putting this host's values in the mine, and taking the host in and out of service."""
