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

      - alert: ConsulMineGrainWithheld
        expr: max without (instance) (consul_mine_withholding_hosts) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} host(s) withhold a grain that others publish, so queries by it fail. `consul-mine doctor` names them."

      - alert: ConsulMineDuplicateHosts
        expr: max without (instance) (consul_mine_duplicate_hosts) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} id(s) are live in several datacenters, so queries over those fail. `consul-mine doctor` names them."

      - alert: ConsulMineHostsPublishLess
        expr: max without (instance) (consul_mine_publishing_less_hosts) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} host(s) stopped publishing something at an upgrade. `consul-mine doctor` gives the step."

      - alert: ConsulMineHostsUnindexed
        expr: max without (instance) (consul_mine_unindexed_hosts) > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "{{ $value }} host(s) slow every query by grain. `consul-mine doctor` names them."

      - alert: ConsulMineKeeperStuck
        expr: max without (instance) (consul_mine_overdue_hosts) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} host(s) should have been forgotten. `consul-mine doctor` names them, and the keeper's log says why."

      - alert: ConsulMineKeeperHolding
        expr: min without (instance) (consul_mine_keeper_holding) > 0
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "Every keeper has assumed an outage for an hour, and erases nothing. Its log says what ends that."

      - alert: ConsulMineNoKeeper
        expr: max without (instance) (consul_mine_keeper_up) == 0 or absent(consul_mine_keeper_up)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "No keeper is running and reaching Consul, so the other alerts cannot fire."
