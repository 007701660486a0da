# A Consul client that leaves the cluster when it is stopped ends its sessions, so each routine
# restart of it would drop the host from the mine. Consul reads this file when it next starts.
{%- set folder = salt["pillar.get"]("consul_mine:consul_config_dir", "/etc/consul.d") %}

consul-mine-consul-client:
  file.managed:
    - name: {{ (folder ~ "/consul-mine.hcl") | json }}
    - contents: leave_on_terminate = false
    - mode: "0644"
