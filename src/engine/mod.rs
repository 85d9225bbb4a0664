//! Requests in, tokens out: the cache, the ways to decode, and the scheduler that shares passes among them.
