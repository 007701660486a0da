# An HAProxy config with one server for each web host that is in service. The settings are in pillar.example.
{%- from "consul_mine/examples/addresses.jinja" import first_addresses, routes_of %}
{%- set settings = salt["pillar.get"]("consul_mine:haproxy") or {} %}
{%- set call = [
      settings.get("tgt", "role:web"),
      settings.get("fun", "network.ip_addrs"),
      settings.get("tgt_type", "grain"),
] %}
{%- set hosts = salt["mine.get"](*call, include_down=False) %}
{%- if not hosts %}
  {#- The backend may be empty because every host is drained, but not because of a mistyped setting. #}
  {%- do salt["mine.get"](*call, include_down=True, min_hosts=1) %}
{%- endif %}

consul-mine-haproxy-config:
  file.managed:
    - name: {{ settings.get("config", "/etc/haproxy/haproxy.cfg") | json }}
    - source: salt://consul_mine/examples/haproxy.cfg.jinja
    - template: jinja
    - context:
        addresses: {{ first_addresses(hosts, routes_of(hosts) | load_json) if hosts else {} }}
        bind: {{ settings.get("bind", "*:80") | json }}
        port: {{ settings.get("port", 8080) | json }}
    - check_cmd: haproxy -c -f

consul-mine-haproxy-reload:
  cmd.run:
    - name: {{ settings.get("reload", "systemctl reload haproxy") | json }}
    - onchanges:
        - file: consul-mine-haproxy-config
