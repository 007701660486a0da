# A cluster to try things on and to break: see cluster/README.md.

x-container: &container
  image: ${CLUSTER_IMAGE:-consul-mine-cluster}
  pull_policy: never
  init: true
  # Docker answers for the names in this file. Any other look-up fails at once, inside the container.
  dns: 127.0.0.1
  environment:
    MINE_TTL: ${MINE_TTL:-15s}
    # With off, Consul starts with no ACLs, and nothing is given a token.
    CLUSTER_ACLS: ${CLUSTER_ACLS:-deny}

x-setup: &setup
  <<: *container
  volumes:
    - authority:/authority
    - server1:/nodes/server1
    - server2:/nodes/server2
    - server3:/nodes/server3
    - master:/nodes/master
    - web1:/nodes/web1
    - web2:/nodes/web2
    - db1:/nodes/db1

x-server: &server
  <<: *container
  command: start-server
  depends_on:
    secrets: { condition: service_completed_successfully }

x-client: &client
  <<: *container
  command: start-host
  stop_grace_period: 30s
  depends_on:
    access: { condition: service_completed_successfully }

services:
  secrets:
    <<: *setup
    command: make-secrets
    networks: [cluster]
    # The one image that every service runs.
    build:
      context: .
      dockerfile: cluster/Dockerfile
      args:
        BASE_IMAGE: ${BASE_IMAGE:-debian:bookworm-slim}
        CONSUL_IMAGE: ${CONSUL_IMAGE:-hashicorp/consul:1.21}
        RUST_IMAGE: ${RUST_IMAGE:-rust:1.95-bookworm}

  access:
    <<: *setup
    command: grant-access
    networks: [cluster]
    depends_on: [server1, server2, server3]

  server1:
    <<: *server
    hostname: server1
    volumes: ["server1:/secrets:ro"]
    networks: { cluster: { ipv4_address: "${CLUSTER_NET:-172.29.84}.201" } }

  server2:
    <<: *server
    hostname: server2
    volumes: ["server2:/secrets:ro"]
    networks: { cluster: { ipv4_address: "${CLUSTER_NET:-172.29.84}.202" } }

  server3:
    <<: *server
    hostname: server3
    volumes: ["server3:/secrets:ro"]
    networks: { cluster: { ipv4_address: "${CLUSTER_NET:-172.29.84}.203" } }

  master:
    <<: *client
    command: start-master
    hostname: master
    volumes: ["master:/secrets:ro"]
    networks: { cluster: { ipv4_address: "${CLUSTER_NET:-172.29.84}.210" } }

  web1:
    <<: *client
    hostname: web1
    volumes: ["web1:/secrets:ro"]
    networks: { cluster: { ipv4_address: "${CLUSTER_NET:-172.29.84}.211" } }

  web2:
    <<: *client
    hostname: web2
    volumes: ["web2:/secrets:ro"]
    networks: { cluster: { ipv4_address: "${CLUSTER_NET:-172.29.84}.212" } }

  db1:
    <<: *client
    hostname: db1
    volumes: ["db1:/secrets:ro"]
    networks: { cluster: { ipv4_address: "${CLUSTER_NET:-172.29.84}.221" } }

networks:
  cluster:
    internal: true
    # Raft knows its peers by address, so a server has to keep its own across a restart.
    ipam:
      config:
        - subnet: ${CLUSTER_NET:-172.29.84}.0/24
          ip_range: ${CLUSTER_NET:-172.29.84}.0/25

volumes:
  authority:
  server1:
  server2:
  server3:
  master:
  web1:
  web2:
  db1:
