//! What the two consul-mine programs share at their edge: flags, exit codes and output.
