"""Moving a fleet from Salt's mine to Consul: the runners `check` and `copy`.

`survey` learns what the master, the minions and Consul have, as a `fleet.Fleet`. `verdict` and
`copying` decide from that, with no I/O. `minion` is the half that runs on each minion.
"""
