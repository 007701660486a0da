# For `promtool test rules`.
rule_files: [../../packaging/prometheus-alerts.yaml]
tests:
  - name: a reboot, a drain, a large change of grains and the loss of one keeper of two are no cause for alarm
    interval: 1m
    input_series:
      - {series: 'consul_mine_hosts{instance="a",state="down"}', values: 0x16 1 1 1 1}
      - {series: 'consul_mine_hosts{instance="a",state="drained"}', values: 3x20}
      - {series: 'consul_mine_failing_hosts{instance="a",function="f"}', values: _x18 1 1 1}
      - {series: 'consul_mine_unindexed_hosts{instance="a"}', values: 0x10 1x9}
      - {series: 'consul_mine_keeper_up{instance="a"}', values: 1x20}
      - {series: 'consul_mine_keeper_up{instance="b"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: ConsulMineHostsDown}
      - {eval_time: 20m, alertname: ConsulMineFunctionFailing}
      - {eval_time: 20m, alertname: ConsulMineHostsUnindexed}
      - {eval_time: 20m, alertname: ConsulMineNoKeeper}

  - name: lasting faults fire once, however many keepers report them
    interval: 1m
    input_series:
      - {series: 'consul_mine_hosts{instance="a",state="down"}', values: 2x20}
      - {series: 'consul_mine_hosts{instance="b",state="down"}', values: 2x20}
      - {series: 'consul_mine_failing_hosts{instance="a",function="f"}', values: 7x20}
      - {series: 'consul_mine_failing_hosts{instance="b",function="f"}', values: 7x20}
      - {series: 'consul_mine_unindexed_hosts{instance="a"}', values: 1x20}
    alert_rule_test:
      - eval_time: 6m
        alertname: ConsulMineHostsDown
        exp_alerts:
          - exp_labels: {severity: warning, state: down}
            exp_annotations:
              summary: "2 host(s) are down. `consul-mine presence --out table` names them."
      - eval_time: 6m
        alertname: ConsulMineFunctionFailing
        exp_alerts:
          - exp_labels: {severity: warning, function: f}
            exp_annotations:
              summary: "f is failing on 7 host(s). `consul-mine doctor` names them."
      - eval_time: 16m
        alertname: ConsulMineHostsUnindexed
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: "1 host(s) slow every query by grain. `consul-mine doctor` names them."

  - name: the keeper loses Consul, recovers, and then ends
    interval: 1m
    input_series:
      - {series: 'consul_mine_keeper_up{instance="a"}', values: 0x9 1x4 stale}
    alert_rule_test:
      - eval_time: 6m
        alertname: ConsulMineNoKeeper
        exp_alerts: &no_keeper
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "No keeper is running and reaching Consul, so the other alerts cannot fire."
      - {eval_time: 12m, alertname: ConsulMineNoKeeper}
      - {eval_time: 21m, alertname: ConsulMineNoKeeper, exp_alerts: *no_keeper}
