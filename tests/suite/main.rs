//! Every test, in one program. It has its own harness so that a test can find out that it cannot run, and say so.

#[macro_use]
mod support;

mod bitmask;

fn main() {
    let suites = [
        // Back ends.
        bitmask::trials(),
        // Models and constraints.

        // Commands.
    ];
    support::harness::run(suites.into_iter().flatten().collect());
}
