consul-mine-config:
  file.serialize:
    - name: /etc/consul-mine/agent.yaml
    - serializer: yaml
    - dataset: {{ (salt["pillar.get"]("consul_mine:agent") or {}) | json }}
    - user: root
    - group: root
    - mode: "0600"
    - makedirs: true
    # It may hold a token.
    - show_changes: false
