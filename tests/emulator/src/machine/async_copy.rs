//! The `cp.async` copies that a warp has started and not yet waited for.

use super::shared::Shared;
use super::{LANES, Lanes, Mask, lanes, lanes_where};

#[derive(Default)]
pub struct AsyncCopies {
    /// How many groups each lane has committed.
    committed: Lanes<u32>,
    in_flight: Vec<Transfer>,
}

struct Transfer {
    lanes: Mask,
    offsets: Lanes<u32>,
    bytes: usize,
    groups: Lanes<u32>,
}

impl AsyncCopies {
    #[inline(always)]
    pub fn start(&mut self, lanes: Mask, offsets: Lanes<u32>, bytes: usize) {
        self.in_flight.push(Transfer { lanes, offsets, bytes, groups: self.committed });
    }

    #[inline(always)]
    pub fn commit(&mut self, mask: Mask) {
        for (lane, committed) in self.committed.iter_mut().enumerate() {
            *committed += mask >> lane & 1;
        }
    }

    /// Completes all committed groups but the `newest`. What a lane copied is then its own write: other threads
    /// still need a barrier to read it.
    #[inline(always)]
    pub fn wait(&mut self, mask: Mask, newest: u32, warp: usize, shared: &mut Shared) {
        for transfer in &mut self.in_flight {
            let due = mask & transfer.lanes & lanes_where(|lane| transfer.groups[lane] + newest < self.committed[lane]);
            for lane in lanes(due) {
                shared.land(transfer.offsets[lane] as usize, transfer.bytes, warp * LANES + lane);
            }
            transfer.lanes &= !due;
        }
        self.in_flight.retain(|transfer| transfer.lanes != 0);
    }
}
