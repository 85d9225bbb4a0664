//! One reader for every kind of ticket file.
//!
//! The `start` of a file shows its format. `delimited`, `workbook` and `objects` cut it into `rows`, a `table` finds
//! its header among them, `columns` says which cells matter, and `tickets` puts those together.

mod arrivals;
mod columns;
mod delimited;
mod lines;
mod names;
mod objects;
mod reading;
mod repeats;
mod rows;
mod start;
mod table;
mod tickets;
mod workbook;

pub use arrivals::Arrivals;
pub(super) use columns::id_column;
pub use objects::read_strings;
pub use reading::{Format, Reading};
pub use repeats::Repeats;
pub use rows::Row;
pub use rows::is_blank;
pub(super) use rows::{Form, Rows};
pub use start::is_pipe;
pub(super) use tickets::hold;
pub use tickets::{Entry, Tickets, read_tickets, tickets_in};
