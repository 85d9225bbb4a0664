//! Measurements: scores, the experiment, the profile and the self-check.
