server           = true
bootstrap_expect = 3
client_addr      = "0.0.0.0"

# Quicker elections than the default of 5, with some slack for a machine that runs the whole cluster.
performance {
  raft_multiplier = 3
}
