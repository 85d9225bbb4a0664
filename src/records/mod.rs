//! Tickets in, results out.
