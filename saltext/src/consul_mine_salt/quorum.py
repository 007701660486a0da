"""The former name of MinHosts."""

from consul_mine_salt.min_hosts import MinHosts

Quorum = MinHosts
