# Prometheus alerts on the metrics of `consul-mine keeper --listen`. Name this file in `rule_files`.
# Keepers of one mine report the same hosts, so each rule takes their maximum. Give each mine a job of its own.
groups:
  - name: consul-mine
    rules:
      - alert: ConsulMineHostsDown
        expr: max without (instance) (consul_mine_hosts{state="down"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} host(s) are down. `consul-mine presence --out table` names them."

      - alert: ConsulMineFunctionFailing
        expr: max without (instance) (consul_mine_failing_hosts) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.function }} is failing on {{ $value }} host(s). `consul-mine doctor` names them."

      - alert: ConsulMineHostsUnindexed
        expr: max without (instance) (consul_mine_unindexed_hosts) > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "{{ $value }} host(s) slow every query by grain. `consul-mine doctor` names them."

      - alert: ConsulMineNoKeeper
        expr: max without (instance) (consul_mine_keeper_up) == 0 or absent(consul_mine_keeper_up)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "No keeper is running and reaching Consul, so the other alerts cannot fire."
