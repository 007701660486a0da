//! The keys that consul-mine keeps in Consul, and its grain index.
