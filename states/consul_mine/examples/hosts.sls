# A block in the hosts file with a line for each host. The settings are in pillar.example.
{%- from "consul_mine/examples/addresses.jinja" import routes_of, named_addresses %}
{%- set settings = salt["pillar.get"]("consul_mine:hosts") or {} %}
{%- set hosts = salt["mine.get"](
      settings.get("tgt", "*"),
      settings.get("fun", "network.ip_addrs"),
      settings.get("tgt_type", "glob"),
      min_hosts=1,
) %}

consul-mine-hosts-file:
  file.blockreplace:
    - name: {{ settings.get("file", "/etc/hosts") | json }}
    - marker_start: "# BEGIN consul-mine"
    - marker_end: "# END consul-mine"
    - content: |-
        {%- for id, address in named_addresses(hosts, routes_of(hosts) | load_json) | load_json | dictsort(true) %}
        {{ address }} {{ id }}
        {%- endfor %}
    - append_if_not_found: true
    - backup: false
