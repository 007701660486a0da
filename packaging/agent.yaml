# The usual settings of consul-mine-agent. All are optional, and an unknown key is an error.
# A line that starts with "#" and no space shows a setting.
#
# After an edit, `consul-mine-agent check` prints what would be published,
# and `systemctl reload consul-mine-agent` applies it.

# The host's name in the mine. Default: the Salt minion's id, or else the host name.
#id: web1

# A host that dies is gone from default answers within twice this time. From 10s to 24h.
#ttl: 15s

# The root of all keys in Consul. Readers must use the same.
#prefix: mine

# The Salt minion's config. salt-call is asked for the id and the grains. null never asks Salt.
#salt_config_dir: /etc/salt

# Grains to publish and to be targeted by, written as in a minion's config.
#grains:
#  role: web

# Publish nothing until these grains are set.
#require_grains: [role]

# Names of grains that are withheld, whatever their source. A list replaces these.
#secret_grains: ["*password*", "*passwd*", "*secret*", "*token*"]

# Salt's grains are private, but for its built-in ones and names such as role and env. These are published too.
# Only an exact path publishes a grain whose name looks secret.
#public_grains: [datacenter_row, "cassandra:num_tokens"]

# Interfaces to leave out of the network grains and functions.
#ignore_interfaces: ["veth*"]

# How long --include-down finds this host when it is down. Default: about two days.
# true: until it is forgotten. false: not at all.
#remember: true

# Serve this host only while a check passes.
#ready:
#  command: curl -fsS http://127.0.0.1/health
#  interval: 2s

# What to publish, written as in a minion's config.
# These join the minion's network calls, test.ping and ssh.host_keys. The Salt extension publishes its others.
# Default, where neither has any: test.ping and network.ip_addrs.
#mine_functions:
#  network.ip_addrs: []
#  kernel_release:
#    - mine_function: cmd.run
#    - uname -r

# How often each function runs and how long it may take, and the exceptions.
#interval: 60s
#timeout: 30s
#schedule:
#  kernel_release: {interval: 1h, timeout: 5s}

# How to reach Consul. Default: plain HTTP on 127.0.0.1:8500, with the token that the Salt
# master has granted, if any.
# CONSUL_HTTP_ADDR and Consul's other variables, set in /etc/consul-mine/agent.env, win over these.
#consul:
#  address: https://127.0.0.1:8501
#  token_file: /etc/consul-mine/token
#  ca_file: /etc/consul.d/consul-agent-ca.pem
#  client_cert: /etc/consul.d/dc1-client-consul-0.pem
#  client_key: /etc/consul.d/dc1-client-consul-0-key.pem
