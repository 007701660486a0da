# A file with a line for each peer. It needs no extension. The settings are in pillar.example.
{%- from "consul_mine/examples/addresses.jinja" import named_addresses %}
{%- from "consul_mine/stock.jinja" import mine_get, route_addresses %}
{%- set settings = salt["pillar.get"]("consul_mine:peers") or {} %}
{%- set prefix = salt["config.get"]("consul_mine:prefix") or salt["config.get"]("consul_mine:agent:prefix") or "mine" %}
{%- set hosts = mine_get(
      settings.get("tgt", "*"),
      settings.get("fun", "network.ip_addrs"),
      settings.get("tgt_type", "glob"),
      prefix=prefix,
      min_hosts=1,
      include_down=settings.get("include_down", False),
) | load_json %}
{%- set routes = route_addresses(hosts, prefix) | load_json %}

consul-mine-peers-file:
  file.managed:
    - name: {{ settings.get("file", "/etc/peers") | json }}
    - contents: |
        {%- for id, address in named_addresses(hosts, routes) | load_json | dictsort(true) %}
        {{ id }} {{ address }}
        {%- endfor %}
