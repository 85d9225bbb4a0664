//! A device's own masked argmax on scores that the caller chooses, for negative cases and for study.

use anyhow::Result;
use half::bf16;

use crate::backend::{
    Backend, Batch, Bitmask, Device, Extent, Fault, Launch, Limits, Read, Scoring, Tensor, WIDTH_MULTIPLE,
};

/// The pick under `mask` when the listed tokens have these scores, rounded to bf16, and all others have 0.
pub fn masked_argmax(
    device: &Device,
    scores: &[(u32, f32)],
    mask: &Bitmask,
    scoring: Scoring,
) -> Result<Result<u32, Fault>> {
    match device {
        Device::Cpu(cpu) => pick(cpu, scores, mask, scoring),
        Device::Cuda(cuda) => pick(cuda, scores, mask, scoring),
    }
}

/// The head's first column holds the scores, and its input is all ones.
fn pick(b: &impl Backend, scores: &[(u32, f32)], mask: &Bitmask, scoring: Scoring) -> Result<Result<u32, Fault>> {
    let vocabulary = mask.width();
    let mut head = vec![bf16::ZERO; vocabulary * WIDTH_MULTIPLE];
    for &(token, score) in scores {
        head[token as usize * WIDTH_MULTIPLE] = bf16::from_f32(score);
    }
    let head = b.weight(&Tensor::from_bf16(vocabulary, WIDTH_MULTIPLE, &head))?;

    let limits = Limits {
        rows: 1,
        spans: 1,
        listed_pages: 1,
        subtree_ends: 0,
        reads: 1,
        whole_head_reads: 1,
        scores: 0,
        vocabulary,
    };
    let mut ones = b.buffer(&limits, Extent::Reads, WIDTH_MULTIPLE)?;
    b.upload(&mut ones, &[bf16::ONE; WIDTH_MULTIPLE])?;
    let mut staged = b.staged(&limits)?;
    let read = Read { row: 0, mask: b.add_mask(&mut staged, mask)?, scoring, with_scores: false };
    let batch = Batch { reads: vec![read], ..Batch::chain([0]) };
    Ok(b.run(&mut staged, &batch, Launch::Direct, &mut |staged| b.pick(&ones, &head, staged))?.picks[0].id)
}
