//! A thin Consul client: KV, transactions and sessions.
