# An orchestration that restarts a service on one host at a time, each drained meanwhile:
#
#   salt-run state.orchestrate consul_mine.examples.rolling_restart \
#     pillar='{"consul_mine": {"rolling_restart": {"restart": "systemctl restart shop"}}}'
#
# It stops at the first failure and exits nonzero, and that host stays drained. Each host needs a
# `ready` check in its agent.yaml. The settings:
#
#   restart             The shell command.
#   tgt, tgt_type, fun  The hosts are those that have this function: role:web, grain, network.ip_addrs.
#   pause               Seconds for the load balancers to follow, and for open requests to end: 10.
#   balancer            {tgt, tgt_type, sls}: a state to apply on the load balancers before each pause.
#                       Without it they have to follow by themselves, through a watch or events.
#   wait                How long a host has to become ready: 5m.
{%- set settings = salt["pillar.get"]("consul_mine:rolling_restart") or {} %}
{#- With a single host, draining it would leave nobody to serve. #}
{%- set hosts = salt["consul_mine.get"](
      settings.get("tgt", "role:web"),
      settings.get("fun", "network.ip_addrs"),
      settings.get("tgt_type", "grain"),
      min_hosts=2,
      include_down=False,
) %}

{%- macro on_host(step, host, function, kwarg={}) %}
{{ (step ~ " " ~ host) | json }}:
  salt.function:
    - name: {{ function }}
    - tgt: {{ [host] | json }}
    - tgt_type: list
    - kwarg: {{ kwarg | json }}
    - expect_minions: true
    - failhard: true
{%- endmacro %}

{%- macro let_the_balancers_follow(step, host) %}
{%- if "balancer" in settings %}
{{ ("balancers after " ~ step ~ " " ~ host) | json }}:
  salt.state:
    - tgt: {{ settings.balancer.tgt | json }}
    - tgt_type: {{ settings.balancer.get("tgt_type", "glob") | json }}
    - sls: {{ settings.balancer.sls | json }}
    - saltenv: {{ saltenv | json }}
    - queue: true
    - failhard: true
{%- endif %}
{{ ("pause after " ~ step ~ " " ~ host) | json }}:
  module.run:
    - test.sleep:
        - length: {{ settings.get("pause", 10) | json }}
    - failhard: true
{%- endmacro %}

{%- for host in hosts | sort %}
{{ on_host("drain", host, "consul_mine.drain", {"reason": "rolling restart"}) }}
{{ let_the_balancers_follow("drain", host) }}
{{ on_host("restart", host, "cmd.run", {"cmd": settings["restart"], "python_shell": True}) }}
{{ on_host("ready", host, "consul_mine.wait_until_ready", {"wait": settings.get("wait", "5m")}) }}
{{ on_host("undrain", host, "consul_mine.undrain") }}
{{ let_the_balancers_follow("undrain", host) }}
{%- endfor %}
