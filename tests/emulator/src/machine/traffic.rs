//! Counts what a warp's access would cost a card's memory system.

use super::{LANES, Lanes, Mask, lanes};
use crate::log::Traffic;

const SECTOR_BYTES: u64 = 32;
const BANKS: usize = 32;
const BANK_BYTES: usize = 4;

fn distinct(values: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.dedup();
    values
}

impl Traffic {
    pub(super) fn count_global_load(&mut self, addresses: &Lanes<u64>, mask: Mask) {
        self.global_loads += 1;
        self.global_sectors += distinct(lanes(mask).map(|lane| addresses[lane] / SECTOR_BYTES)).len();
    }

    /// A turn serves 128 bytes, so lanes that move 8 or 16 bytes go by halves or quarters of the warp.
    pub(super) fn count_shared_access(&mut self, offsets: &Lanes<u64>, mask: Mask, bytes: usize) {
        self.shared_accesses += 1;
        let lanes_a_turn = BANKS * BANK_BYTES / bytes.max(BANK_BYTES);
        for turn in 0..LANES / lanes_a_turn {
            let served = lanes(mask).filter(|lane| lane / lanes_a_turn == turn);
            let mut words_in_bank = [0_usize; BANKS];
            // Accesses are aligned, so two of them collide in their first words if they collide at all.
            for word in distinct(served.map(|lane| offsets[lane] / BANK_BYTES as u64)) {
                words_in_bank[word as usize % BANKS] += 1;
            }
            self.bank_conflicts += words_in_bank.into_iter().max().unwrap_or(0).saturating_sub(1);
        }
    }
}
