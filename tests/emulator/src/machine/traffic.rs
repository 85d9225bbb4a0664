//! Counts what a warp's access would cost a card's memory system.

use super::{Global, LANES, Lanes, Mask, lanes};
use crate::log::{Loads, Traffic};

const SECTOR_BYTES: u64 = 32;
const WIDE_BYTES: usize = 16;
const BANKS: usize = 32;
const BANK_BYTES: usize = 4;

fn distinct(values: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.dedup();
    values
}

impl Traffic {
    pub(super) fn count_global_load(&mut self, global: &mut Global, addresses: &Lanes<u64>, mask: Mask, bytes: usize) {
        let addresses = distinct(lanes(mask).map(|lane| addresses[lane]));
        for sector in addresses.chunk_by(|a, b| a / SECTOR_BYTES == b / SECTOR_BYTES) {
            let loads = self.loads_from(global.size_around(sector[0]));
            loads.sectors += 1;
            loads.bytes += sector.len() * bytes;
            loads.wide_bytes += if bytes == WIDE_BYTES { sector.len() * bytes } else { 0 };
        }
    }

    fn loads_from(&mut self, allocation_bytes: usize) -> &mut Loads {
        let index = self.loads.iter().position(|loads| loads.allocation_bytes == allocation_bytes);
        let index = index.unwrap_or_else(|| {
            self.loads.push(Loads { allocation_bytes, ..Loads::default() });
            self.loads.len() - 1
        });
        &mut self.loads[index]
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
