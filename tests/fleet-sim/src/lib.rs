//! Publishes a file of hosts through the agent's own publisher.
