//! Raw bindings to Level Zero, Intel's low-level GPU API, loaded at run time.
