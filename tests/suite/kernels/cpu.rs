//! What only the CPU promises: the same bits for a row whatever surrounds it, and threads that outlive a panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result};
use half::bf16;
use trieage::backend::cpu::{Cpu, Isa};
use trieage::backend::{Backend, Extent, Norm, Scoring};

use super::head::{masks, pick};
use super::reference::Matrix;
use super::rig::{ROW_COUNTS, Rig, chain, seeded};
use super::sequences::{Design, Layer, Node, POISON, Sequence, run_of, tree};

tests![
    paths_are_chosen_by_name,
    refuses_impossible_thread_counts,
    a_panic_in_a_task_reaches_the_caller_and_spares_the_threads;
    on_every_cpu_path!(
        products_give_the_same_bits_in_any_batch_on_any_threads,
        both_scorings_give_the_same_bits,
        attention_gives_the_same_bits_in_any_chunks_on_any_threads,
        a_path_gives_the_same_bits_in_a_tree_as_in_a_chain,
        nan_in_a_hidden_entry_has_no_effect,
    )
];

fn detail(cpu: &Cpu, name: &str) -> Result<String> {
    cpu.describe().details.into_iter().find(|(key, _)| *key == name).map(|(_, value)| value).context("no such detail")
}

pub fn with_threads(cpu: &Cpu, threads: usize) -> Result<Cpu> {
    Cpu::new(threads, detail(cpu, "path")?.parse()?)
}

fn paths_are_chosen_by_name() -> Result<()> {
    assert_eq!(Isa::ALL.map(|isa| isa.to_string()), ["avx512-bf16", "avx2", "portable"]);
    for isa in Isa::ALL {
        assert_eq!(isa.to_string().parse::<Isa>()?, isa);
        assert_eq!(Cpu::new(1, isa).is_ok(), isa.is_supported());
    }
    let cpu = Cpu::new(2, Isa::best())?;
    assert_eq!([detail(&cpu, "path")?, detail(&cpu, "threads")?], [Isa::best().to_string(), "2".into()]);
    let refusal = "sse".parse::<Isa>().err().context("accepted")?.to_string();
    assert_eq!(refusal, "\"sse\" is not a CPU path; use one of avx512-bf16, avx2, portable");
    Ok(())
}

fn refuses_impossible_thread_counts() -> Result<()> {
    for threads in [0, usize::MAX] {
        let refusal = Cpu::new(threads, Isa::Portable).err().context("accepted")?.to_string();
        assert!(refusal.contains("ask for 1 to"), "{refusal}");
    }
    Ok(())
}

fn a_panic_in_a_task_reaches_the_caller_and_spares_the_threads() -> Result<()> {
    let cpu = Cpu::new(4, Isa::best())?;
    let (matrix, mut rig) = (Matrix::inputs(1, 40, 64), Rig::new(&cpu, 40, 40)?);
    let (table, mut x) = (matrix.on(&cpu)?, rig.buffer(Extent::Rows, 64, &[])?);
    let mut embed = |tokens| rig.run(&chain(tokens), |batch| cpu.embed(&mut x, &table, batch));
    assert!(catch_unwind(AssertUnwindSafe(|| embed(1..41))).is_err(), "token 40 is outside the table");
    embed(0..40)?;
    assert_eq!(cpu.download(&x, 40)?, matrix.values.iter().map(|v| v.to_f32()).collect::<Vec<_>>());
    Ok(())
}

/// `x += Wdown SwiGLU(RMSNorm(x))` for `rows` rows at a time, as bits.
fn feed_forward(cpu: &Cpu, values: &[f32], width: usize, rows: usize) -> Result<Vec<u32>> {
    let inner = 448;
    let [gate, up] = [1, 2].map(|seed| Matrix::weights(seed, inner, width).on(cpu));
    let (gate, up, down) = (gate?, up?, Matrix::weights(3, width, inner).on(cpu)?);
    let norm = Norm { gains: seeded(4, width, 1.0), epsilon: 1e-5 };
    let mut rig = Rig::new(cpu, rows, 64)?;
    let (mut normed, mut gated) = (rig.buffer(Extent::Rows, width, &[])?, rig.buffer(Extent::Rows, inner, &[])?);
    let mut bits = Vec::new();
    for values in values.chunks(rows * width) {
        let (mut x, rows) = (rig.buffer(Extent::Rows, width, values)?, values.len() / width);
        rig.run(&chain(vec![0; rows]), |batch| {
            cpu.rms_norm(&mut normed, &x, &norm, batch)?;
            cpu.swiglu(&mut gated, &normed, &gate, &up, batch)?;
            cpu.add_linear(&mut x, &gated, &down, batch)
        })?;
        bits.extend(cpu.download(&x, rows)?.into_iter().map(f32::to_bits));
    }
    Ok(bits)
}

fn products_give_the_same_bits_in_any_batch_on_any_threads(cpu: &Cpu) -> Result<()> {
    let (width, values) = (320, seeded(5, 300 * 320, 1.0));
    let alone = feed_forward(&with_threads(cpu, 1)?, &values, width, 1)?;
    for (rows, threads) in ROW_COUNTS.into_iter().zip([2, 1, 3, 7].into_iter().cycle()) {
        let together = feed_forward(&with_threads(cpu, threads)?, &values, width, rows)?;
        assert!(together == alone, "{rows} rows on {threads} threads");
    }
    Ok(())
}

fn both_scorings_give_the_same_bits(cpu: &Cpu) -> Result<()> {
    let (head, masks) = (Matrix::weights(1, 1031, 960), masks(1031));
    let normed = Matrix::inputs(2, masks.len(), 960);
    let [allowed_rows, whole_head] = [Scoring::AllowedRows, Scoring::WholeHead].map(|scoring| {
        pick(cpu, &head, &normed, &masks.iter().map(|mask| (mask, (scoring, true))).collect::<Vec<_>>())
    });
    let (allowed_rows, whole_head) = (allowed_rows?, whole_head?);
    assert!(allowed_rows.picks == whole_head.picks);
    assert_eq!(whole_head.host_bytes, masks.iter().map(|mask| 4 + 4 * mask.count()).sum::<usize>());
    Ok(())
}

const DESIGN: Design = Design { head_norm: true, key_bias: Some(20.0), ..Design::plain(64, [3, 1, 64]) };

fn attention_gives_the_same_bits_in_any_chunks_on_any_threads(cpu: &Cpu) -> Result<()> {
    let nodes = run_of(0..290);
    let (_, at_once) = Layer::new(cpu, DESIGN)?.prefill(&nodes, nodes.len())?;
    for (chunk, threads) in [(1, 1), (7, 2), (100, 5)] {
        let (_, chunked) = Layer::new(&with_threads(cpu, threads)?, DESIGN)?.prefill(&nodes, chunk)?;
        assert!(chunked == at_once, "chunks of {chunk} on {threads} threads");
    }

    let mut layer = Layer::new(cpu, DESIGN)?;
    let (prefix, _) = layer.prefill(&nodes[..250], 250)?;
    let neighbour = run_of(900..905);
    let forked = layer.extend(&mut [(&mut prefix.fork(), &neighbour), (&mut prefix.fork(), &nodes[250..])])?;
    assert!(forked[neighbour.len()..] == at_once[250..], "after a shared prefix");
    Ok(())
}

fn a_path_gives_the_same_bits_in_a_tree_as_in_a_chain(cpu: &Cpu) -> Result<()> {
    // With the longer prefix, paths cross from one block of the softmax into the next.
    for prefix_len in [3, 250] {
        let mut layer = Layer::new(cpu, Design { pages: 200, ..DESIGN })?;
        let (prefix, _) = layer.prefill(&run_of(0..prefix_len), 250)?;
        let nodes = tree(1, 90, 25);
        let in_tree = layer.extend(&mut [(&mut prefix.fork(), &nodes)])?;
        for leaf in (0..nodes.len()).filter(|&node| nodes.get(node + 1).is_none_or(|next| next.back > 1)) {
            let mut path: Vec<usize> =
                std::iter::successors(Some(leaf), |&node| node.checked_sub(nodes[node].back)).collect();
            path.reverse();
            let in_chain =
                layer.extend(&mut [(&mut prefix.fork(), &run_of(path.iter().map(|&node| nodes[node].token)))])?;
            assert!(path.iter().map(|&node| &in_tree[node]).eq(&in_chain), "the path to {leaf} after {prefix_len}");
        }
    }
    Ok(())
}

fn nan_in_a_hidden_entry_has_no_effect(cpu: &Cpu) -> Result<()> {
    let nodes = [(1, 1), (POISON, 1), (2, 2), (3, 1), (POISON, 1)].map(|(token, back)| Node { token, back });
    let attended = Layer::new(cpu, DESIGN)?.extend(&mut [(&mut Sequence::default(), &nodes)])?;
    let poisoned: Vec<bool> = attended.iter().map(|row| row.iter().copied().any(bf16::is_nan)).collect();
    assert_eq!(poisoned, [false, true, false, false, true]);
    Ok(())
}
