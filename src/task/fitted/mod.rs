//! Fitted heads: kernel ridge regression on the frozen model's hidden states. `docs/fit.md` has the recipe.
//!
//! A ticket's `message` and `branches` go through one pass, which is tapped at some `depths`. `fit` turns the features
//! of checked `examples` into a `head`, by way of `groups`, `ridge` and `calibration`, and `installed` answers with it.

mod branches;
mod cache;
mod calibration;
mod depths;
mod examples;
mod file;
mod fit;
mod groups;
mod head;
mod installed;
mod message;
pub mod ridge;
mod solve;
mod unlabelled;

pub use cache::Source;
pub use examples::{Examples, task_from_labels};
pub use file::HeadFile;
pub use fit::{Fit, OnProgress};
pub use head::{Head, fingerprint};
pub(super) use installed::Installed;
pub(super) use message::message_of;
pub use solve::{Guess, HeldOut};
