//! ACL policies and tokens.
