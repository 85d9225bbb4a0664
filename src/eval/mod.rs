//! Measurements: scores, the experiment, the profile and the self-check.

pub mod chart;
pub mod experiment;
pub mod profile;

mod assumed;
mod calibration;
mod compare;
mod controlled;
pub mod doctor;
mod expectation;
mod marking;
mod report;
mod score;
mod scored_fields;
mod statistics;

pub use assumed::assumed_task;
pub use calibration::{Bin, Calibration, Threshold};
pub use compare::{Comparison, Paired};
pub use controlled::masked_argmax;
pub use expectation::{Accuracy, Expectation, FEW_EXAMPLES, FieldExpectation, ValueExpectation};
pub use marking::{AnswerKey, FieldMark, Mark};
pub use score::{Cell, Confusion, Counts, Family, Rates, Scores};
pub use statistics::{Share, mcnemar};
