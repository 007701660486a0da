"""A Consul token for each minion."""
