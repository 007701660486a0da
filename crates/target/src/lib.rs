//! Salt's targeting rules, free of I/O.
