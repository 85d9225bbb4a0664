//! Every test, in one program. It has its own harness so that a test can find out that it cannot run, and say so.

#[macro_use]
mod support;

mod bitmask;
mod check;
mod checkpoint;
mod classify;
mod constraint;
mod cuda;
mod decoding;
mod devices;
mod docs;
mod emulator;
mod evaluate;
mod experiment;
mod fetch;
mod files;
mod fit;
mod gate;
mod general;
mod gguf;
mod help;
mod inspect_trie;
mod kernels;
mod profile;
mod records;
mod sampling;
mod scheduler;
mod schema;
mod server;
mod task;
mod tokenizer;
mod transformers;
mod trie;

fn main() {
    support::cuda::ensure_a_device();
    emulator::play_if_asked();
    let suites = [
        // Back ends.
        bitmask::trials(),
        kernels::trials(),
        cuda::trials(),
        emulator::trials(),
        // Models and constraints.
        schema::trials(),
        trie::trials(),
        constraint::trials(),
        checkpoint::trials(),
        gguf::trials(),
        tokenizer::trials(),
        transformers::trials(),
        decoding::trials(),
        sampling::trials(),
        scheduler::trials(),
        // Commands.
        classify::trials(),
        general::trials(),
        devices::trials(),
        records::trials(),
        files::trials(),
        help::trials(),
        docs::trials(),
        task::trials(),
        gate::trials(),
        evaluate::trials(),
        fit::trials(),
        experiment::trials(),
        profile::trials(),
        check::trials(),
        inspect_trie::trials(),
        fetch::trials(),
        server::trials(),
    ];
    support::harness::run(suites.into_iter().flatten().collect());
}
