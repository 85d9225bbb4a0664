//! Tickets in, results out. `docs/files.md` describes the forms that both take.

mod json;
mod read;
mod result;
mod saved;
mod text;
mod ticket;
mod write;

pub use json::{json_line, parse_strict, read_json};
pub use read::{
    Arrivals, Entry, Format, Reading, Repeats, Row, Tickets, is_blank, is_pipe, read_strings, read_tickets, tickets_in,
};
pub use result::{
    Action, Attempt, FinishReason, PathProbability, PerField, Probability, Problem, Reply, ResultRow, Shortened,
};
pub use saved::{SavedResult, read_results};
pub use text::{excerpt, folded, plain, printable, read_text, text_hash};
pub use ticket::Ticket;
pub use write::{IfExists, Job, ResultsFile};
