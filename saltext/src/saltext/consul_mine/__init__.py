"""What Salt loads: one folder for each type of loader. The work is done in consul_mine_salt."""
