# Needed only where the agent's token keeps its session on the Consul client's node, which
# `consul-mine-agent status` says. A client that leaves the cluster when it is stopped ends those
# sessions. Units stop it with SIGTERM or with SIGINT, and each has a setting. Consul reads its files
# when it next starts, by name, and the last one wins.
{%- set folder = salt["pillar.get"]("consul_mine:consul_config_dir", "/etc/consul.d") %}

consul-mine-consul-client:
  file.managed:
    - name: {{ (folder ~ "/zz-consul-mine.hcl") | json }}
    - contents:
        - leave_on_terminate = false
        - skip_leave_on_interrupt = true
    - mode: "0644"
