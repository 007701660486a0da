//! Query a Salt-style mine in Consul that forgets dead hosts.
