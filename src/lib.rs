//! Support tickets in, strict JSON out, on an LLM engine written from scratch in Rust and CUDA.
//!
//! [`Triage`] is all that most programs need. This goes from a help desk's export to a scored classifier:
//!
//! ```
//! # let (model, folder) = ("tests/fixtures/tiny-qwen2", tempfile::tempdir()?);
//! # let (labelled, held_out) = ("examples/help-desk/labelled.csv", "examples/help-desk/held-out.csv");
//! # let head = folder.path().join("queue.head");
//! use trieage::Triage;
//!
//! Triage::fit(model, labelled, &["Queue"], &head)?;
//! let mut triage = Triage::with_head(model, &head)?;
//! let scores = triage.evaluate(held_out)?;
//! let row = triage.classify("I was charged twice this month.")?;
//! println!("{:?} ({}), from a head that scores {:?}", row.output, row.action, scores.rates.exact);
//! # assert_eq!((scores.counts.labelled, scores.counts.missing), (12, 0));
//! # assert!(row.output.is_some_and(|answer| answer["Queue"].is_string()) && row.confidence.is_some());
//! # anyhow::Ok(())
//! ```
//!
//! The modules are the stack below it, open for study and for benchmarks. They may change in any release. Their imports
//! point one way: `server`, `eval` → `task` → `records`, `engine` → `constraint` → `model` → `backend`.

pub mod backend;
pub mod constraint;
pub mod engine;
pub mod eval;
pub mod model;
pub mod records;
pub mod server;
pub mod task;
mod triage;

pub use eval::Scores;
pub use records::{Action, Problem, ResultRow, Ticket};
pub use task::Task;
pub use triage::Triage;

#[cfg(doctest)]
#[doc = include_str!("../docs/exercise.md")]
struct Exercise;

#[cfg(doctest)]
#[doc = include_str!("../docs/your-task.md")]
struct YourTask;
