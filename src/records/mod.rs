//! Tickets in, results out.

mod json;
mod result;
mod saved;
mod text;
mod ticket;

pub use json::{parse_strict, read_json, read_strings};
pub use result::{Action, Attempt, FinishReason, PathProbability, PerField, Probability, Problem, Reply, ResultRow};
pub use saved::{SavedResult, read_results};
pub use text::{excerpt, open_text, plain, printable, read_text, text_hash};
pub use ticket::{Ticket, read_tickets, tickets_in};
