"""Moving a fleet from Salt's mine to Consul: the runners `check`, `readers`, `compare` and `copy`.

`survey` learns what the master, the minions and Consul have, as a `fleet.Fleet`, and `verdict` decides
from that, with no I/O. `describe` is the half that runs on each minion.
"""
