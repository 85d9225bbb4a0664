//! Every test, in one program. It has its own harness so that a test can find out that it cannot run, and say so.

#[macro_use]
mod support;

mod bitmask;
mod evaluate;
mod gate;
mod records;
mod task;

fn main() {
    let suites = [
        // Back ends.
        bitmask::trials(),
        // Models and constraints.

        // Commands.
        records::trials(),
        task::trials(),
        gate::trials(),
        evaluate::trials(),
    ];
    support::harness::run(suites.into_iter().flatten().collect());
}
