//! Lists tests, runs them, and shows one that cannot run as ignored, never as passed.

use std::fmt;

use anyhow::Result;
use libtest_mimic::{Arguments, Completion, Trial};

/// The error of a test that cannot run on this machine, with the reason: `bail!(Skipped("no nvcc"))`.
#[derive(Debug)]
pub struct Skipped(pub &'static str);

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0)
    }
}

pub fn trial(name: &str, test: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    Trial::ignorable_test(name.trim_start_matches("suite::"), || match test() {
        Ok(()) => Ok(Completion::Completed),
        Err(error) => match error.downcast_ref::<Skipped>() {
            Some(reason) => Ok(Completion::ignored_with(reason)),
            None => Err(format!("{error:#}").into()),
        },
    })
}

pub fn run(trials: Vec<Trial>) {
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

/// Lists a module's tests: functions `fn() -> Result<()>`, then after a `;` any expressions that make more trials.
macro_rules! tests {
    ($($test:ident),* $(,)? $(; $($more:expr),* $(,)?)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let plain = vec![$($crate::support::harness::trial(concat!(module_path!(), "::", stringify!($test)), $test)),*];
            [plain $($(, $more)*)?].into_iter().flatten().collect()
        }
    };
}
