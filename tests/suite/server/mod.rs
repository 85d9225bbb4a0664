//! `trieage serve`, as the real binary on loopback. The checks with other people's programs are in `tests/server`.

mod cases;
mod chat;
mod classify;
mod decisions;
mod guards;
mod lifetime;
mod refusals;
pub mod rig;

tests![;
    chat::trials(),
    refusals::trials(),
    cases::trials(),
    decisions::trials(),
    classify::trials(),
    guards::trials(),
    lifetime::trials(),
];
