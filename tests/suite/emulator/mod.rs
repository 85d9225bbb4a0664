//! The emulator's own tests. They use it as the product does, through cudarc, and never touch a real card.

mod counters;
mod faults;
mod instructions;
mod layouts;
mod stage;

pub use stage::play_if_asked;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    [counters::trials(), faults::trials(), instructions::trials(), layouts::trials()].into_iter().flatten().collect()
}
