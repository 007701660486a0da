# Every key here has the name that Consul 1.7 knows. Current Consul takes these too, with a warning.
datacenter           = "dc1"
primary_datacenter   = "dc1"
data_dir             = "/var/lib/consul"
bind_addr            = "{{ GetInterfaceIP \"eth0\" }}"
retry_join           = ["server1", "server2", "server3"]
retry_interval       = "1s"
disable_update_check = true

ports {
  http     = -1
  https    = 8501
  dns      = -1
  serf_wan = -1
}

ca_file                = "/secrets/ca.pem"
cert_file              = "/secrets/cert.pem"
key_file               = "/secrets/key.pem"
verify_incoming        = true
verify_outgoing        = true
verify_server_hostname = true
