# A reactor, not a state: it renders HAProxy's config again whenever the web hosts change.
# master.conf, beside this file, turns it on.
consul-mine-follow-web-hosts:
  local.state.apply:
    - tgt: role:lb
    - tgt_type: grain
    - args:
        - mods: consul_mine.examples.haproxy
        # Otherwise a change that comes during another state run would be lost.
        - queue: true
