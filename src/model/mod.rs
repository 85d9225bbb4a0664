//! A checkpoint on disk or on the hub, and the forward pass over it.
