//! Results to a `file`, as JSON Lines or as a `sheet`, in such a way that the same `job` can be resumed.

mod file;
mod job;
mod kept;
mod sheet;

pub use file::{IfExists, ResultsFile};
pub use job::Job;
pub(super) use sheet::{result_in, unguarded};
