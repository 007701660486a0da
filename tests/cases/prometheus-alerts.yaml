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
      - {series: 'consul_mine_withholding_hosts{instance="a"}', values: 0x17 1 1 1}
      - {series: 'consul_mine_overdue_hosts{instance="a"}', values: 0x10 9x9}
      - {series: 'consul_mine_keeper_holding{instance="a"}', values: 1x20}
      - {series: 'consul_mine_keeper_up{instance="a"}', values: 1x20}
      - {series: 'consul_mine_keeper_up{instance="b"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: ConsulMineHostsDown}
      - {eval_time: 20m, alertname: ConsulMineFunctionFailing}
      - {eval_time: 20m, alertname: ConsulMineHostsUnindexed}
      - {eval_time: 20m, alertname: ConsulMineGrainWithheld}
      - {eval_time: 20m, alertname: ConsulMineKeeperStuck}
      - {eval_time: 20m, alertname: ConsulMineKeeperHolding}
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

  - name: a stuck keeper, and hosts that make queries fail or publish less
    interval: 1m
    input_series:
      - {series: 'consul_mine_overdue_hosts{instance="a"}', values: 9x70}
      - {series: 'consul_mine_keeper_holding{instance="a"}', values: 1x70}
      - {series: 'consul_mine_withholding_hosts{instance="a"}', values: 1x70}
      - {series: 'consul_mine_duplicate_hosts{instance="a"}', values: 2x70}
      - {series: 'consul_mine_publishing_less_hosts{instance="a"}', values: 3x70}
    alert_rule_test:
      - eval_time: 16m
        alertname: ConsulMineKeeperStuck
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "9 host(s) should have been forgotten. `consul-mine doctor` names them, and the keeper's log says why."
      - eval_time: 61m
        alertname: ConsulMineKeeperHolding
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: "Every keeper has assumed an outage for an hour, and erases nothing. Its log says what ends that."
      - eval_time: 6m
        alertname: ConsulMineGrainWithheld
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "1 host(s) withhold a grain that others publish, so queries by it fail. `consul-mine doctor` names them."
      - eval_time: 6m
        alertname: ConsulMineDuplicateHosts
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "2 id(s) are live in several datacenters, so queries over those fail. `consul-mine doctor` names them."
      - eval_time: 16m
        alertname: ConsulMineHostsPublishLess
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "3 host(s) stopped publishing something at an upgrade. `consul-mine doctor` gives the step."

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
