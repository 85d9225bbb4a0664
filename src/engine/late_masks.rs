//! Masks that change at every step. Only the head needs them, so the host computes them while the layers run.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread;

use crate::backend::Bitmask;

/// Enough to be worth starting a thread, and few enough to be ready before a card has run the layers.
const MASKS_A_THREAD: usize = 16;

/// Called on another thread, with the number of ids that the mask must rule on.
pub type LateMask = Arc<dyn Fn(usize) -> Bitmask + Send + Sync>;

pub(super) fn compute_during<T>(
    masks: &[(usize, LateMask)],
    width: usize,
    layers: impl FnOnce() -> T,
) -> (Vec<Bitmask>, T) {
    thread::scope(|scope| {
        let compute = |share: &[(usize, LateMask)]| share.iter().map(|(_, mask)| mask(width)).collect::<Vec<_>>();
        let threads: Vec<_> = masks.chunks(MASKS_A_THREAD).map(|share| scope.spawn(move || compute(share))).collect();
        let outcome = layers();
        let shares = threads.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        (shares.flatten().collect(), outcome)
    })
}
