//! What a pass returns under each way of launching it.

use anyhow::Result;
use trieage::backend::{Backend, Bitmask, Extent, Launch, Norm, Op};

use super::reference::Matrix;
use super::rig::{Rig, chain, read};

tests![; on_every_backend!(every_launch_computes_the_batch_it_is_given)];

fn every_launch_computes_the_batch_it_is_given<B: Backend>(backend: &B) -> Result<()> {
    // A token's embedding scores highest against itself.
    let (vocabulary, width) = (100, 256);
    let table = Matrix::inputs(1, vocabulary, width).on(backend)?;
    let norm = Norm { gains: backend.vector(&vec![1.0; width])?, epsilon: 1e-6 };
    let mut rig = Rig::new(backend, 8, vocabulary)?;
    let mask = backend.add_mask(&mut rig.staged, &Bitmask::new(vocabulary, 0..vocabulary as u32))?;
    let (mut x, mut gathered) = (rig.buffer(Extent::Rows, width, &[])?, rig.buffer(Extent::Reads, width, &[])?);
    let mut normed = rig.buffer(Extent::Reads, width, &[])?;
    let keeps_time = backend.describe().keeps_time;

    let [untimed, timed] = [false, true].map(|timed| Launch::Replay { program: 0, timed });
    for (first, launch) in (0..).step_by(10).zip([Launch::Direct, untimed, untimed, timed, Launch::TimeEachOp, untimed])
    {
        let tokens: Vec<u32> = (first..first + 3 + first / 10 % 2).collect();
        let mut batch = chain(tokens.iter().copied());
        batch.reads = (0..tokens.len()).rev().map(|row| read(row, mask)).collect();
        let outcome = backend.run(&mut rig.staged, &batch, launch, &mut |batch| {
            backend.embed(&mut x, &table, batch)?;
            backend.gather_reads(&mut gathered, &x, batch)?;
            backend.rms_norm(&mut normed, &gathered, &norm, batch)?;
            backend.pick(&normed, &table, batch)
        })?;

        assert_eq!(
            outcome.picks.iter().rev().map(|pick| pick.id).collect::<Result<Vec<_>, _>>()?,
            tokens,
            "{launch:?}"
        );
        assert_eq!(outcome.host_bytes, 4 * tokens.len(), "{launch:?}");
        assert_eq!(outcome.device_time.is_some(), keeps_time && launch == timed, "{launch:?}");
        let ops: Vec<Op> = outcome.op_times.iter().map(|&(op, _)| op).collect();
        let each_op = [Op::Embed, Op::GatherReads, Op::RmsNorm, Op::Pick];
        assert_eq!(ops, if keeps_time && launch == Launch::TimeEachOp { &each_op[..] } else { &[] }, "{launch:?}");
    }
    Ok(())
}
