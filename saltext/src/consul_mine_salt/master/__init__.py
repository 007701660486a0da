"""What runs only on the master: its keys, its minions and the keeper."""
