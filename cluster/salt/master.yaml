# Only the containers of this cluster can reach the master.
auto_accept: true
keysize: 2048
enable_fqdns_grains: false
file_roots:
  base: [/opt/states]
worker_pools:
  default:
    worker_count: 3
    commands: ["*"]

consul_mine:
  mode: consul
