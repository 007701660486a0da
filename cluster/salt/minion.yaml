master: master
acceptance_wait_time: 2
enable_fqdns_grains: false

consul_mine:
  mode: consul

mine_functions:
  network.ip_addrs: []
  test.ping: []
