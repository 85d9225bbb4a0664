//! What a running block can reach, and a warp's accesses to it: `N` bytes in each active lane.

use super::shared::Shared;
use super::{Fault, Global, LANES, Lanes, Mask, Ordering, Warp, each_lane, lanes, lanes_where};
use crate::log::KernelRun;

pub struct Block<'a> {
    pub global: &'a mut Global,
    pub shared: &'a mut Shared,
    pub parameters: &'a [u8],
    pub run: KernelRun,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Global,
    Shared,
    Local,
    Parameter,
}

/// Up to 16 bytes for each lane, as four rows of words.
pub type Words = [Lanes<u32>; 4];

impl Space {
    /// Where the space lies among generic addresses.
    pub fn window(self) -> u64 {
        (self as u64) << 56
    }

    pub fn of_generic(address: u64) -> Self {
        let mut windowed = [Self::Shared, Self::Local, Self::Parameter].into_iter();
        windowed.find(|space| space.window() >> 32 == address >> 32).unwrap_or(Self::Global)
    }
}

#[inline(always)]
fn check_alignment(addresses: &Lanes<u64>, mask: Mask, bytes: usize) -> Result<(), Fault> {
    match mask & lanes_where(|lane| !(addresses[lane] as usize).is_multiple_of(bytes)) {
        0 => Ok(()),
        misaligned => Err(Fault::of(misaligned, format!("misaligned: the address is not a multiple of {bytes}"))),
    }
}

fn stack(warp: &mut Warp, lane: usize, offset: u64, bytes: usize) -> Result<&mut [Option<u8>], Fault> {
    let size = warp.local.len() / LANES;
    let place = warp.local[lane * size..][..size].get_mut(offset as usize..).and_then(|rest| rest.get_mut(..bytes));
    place.ok_or_else(|| Fault::new(lane, format!("out of bounds: {bytes} bytes at {offset} in local memory of {size}")))
}

impl Block<'_> {
    #[inline(always)]
    fn count_global_load(&mut self, addresses: &Lanes<u64>, mask: Mask, bytes: usize) {
        self.run.global_bytes_read += bytes * mask.count_ones() as usize;
        if let Some(traffic) = &mut self.run.traffic {
            traffic.count_global_load(self.global, addresses, mask, bytes);
        }
    }

    #[inline(always)]
    fn count_shared_access(&mut self, offsets: &Lanes<u64>, mask: Mask, bytes: usize) {
        if let Some(traffic) = &mut self.run.traffic {
            traffic.count_shared_access(offsets, mask, bytes);
        }
    }

    #[inline(always)]
    pub fn load<const N: usize>(
        &mut self,
        warp: &mut Warp,
        space: Space,
        addresses: &Lanes<u64>,
        mask: Mask,
        ordering: Ordering,
    ) -> Result<Lanes<[u8; N]>, Fault> {
        check_alignment(addresses, mask, N)?;
        let mut values = [[0; N]; LANES];
        match space {
            Space::Global => {
                self.count_global_load(addresses, mask, N);
                self.global.read_lanes(addresses, mask, ordering, &mut values)?;
                if ordering == Ordering::Strong {
                    lanes(mask).for_each(|lane| self.global.blocks.acquire(addresses[lane]));
                }
            }
            Space::Shared => {
                self.count_shared_access(addresses, mask, N);
                self.shared.read(warp.index, addresses, mask, &mut values)?;
            }
            Space::Local => {
                for lane in lanes(mask) {
                    let bytes = stack(warp, lane, addresses[lane], N)?;
                    for (value, byte) in values[lane].iter_mut().zip(bytes) {
                        *value = byte.ok_or_else(|| Fault::new(lane, "read of unwritten local memory"))?;
                    }
                }
            }
            Space::Parameter => {
                for lane in lanes(mask) {
                    let bytes = self.parameters.get(addresses[lane] as usize..).and_then(<[u8]>::first_chunk);
                    values[lane] = *bytes.ok_or_else(|| Fault::new(lane, "out of bounds: past the parameters"))?;
                }
            }
        }
        Ok(values)
    }

    #[inline(always)]
    pub fn store<const N: usize>(
        &mut self,
        warp: &mut Warp,
        space: Space,
        addresses: &Lanes<u64>,
        mask: Mask,
        ordering: Ordering,
        values: &Lanes<[u8; N]>,
    ) -> Result<(), Fault> {
        check_alignment(addresses, mask, N)?;
        match space {
            Space::Global => {
                for lane in lanes(mask) {
                    self.global
                        .write(addresses[lane], &values[lane], ordering)
                        .map_err(|problem| Fault::new(lane, problem))?;
                }
                let to_host = mask & lanes_where(|lane| !Global::is_on_device(addresses[lane]));
                self.run.host_bytes_written += N * to_host.count_ones() as usize;
                match ordering {
                    Ordering::Strong => lanes(mask).for_each(|lane| self.global.blocks.publish(addresses[lane])),
                    _ => self.global.blocks.wrote(),
                }
            }
            Space::Shared => {
                self.count_shared_access(addresses, mask, N);
                self.shared.write(warp.index, addresses, mask, values, false)?;
            }
            Space::Local => {
                for lane in lanes(mask) {
                    stack(warp, lane, addresses[lane], N)?.copy_from_slice(&values[lane].map(Some));
                }
            }
            Space::Parameter => return Err(Fault::of(mask, "write to a kernel's parameters")),
        }
        Ok(())
    }

    /// `cp.async`: each lane copies `sizes` bytes, and fills the rest of its `N` with zeroes.
    #[inline(always)]
    pub fn start_copy<const N: usize>(
        &mut self,
        warp: &mut Warp,
        to: &Lanes<u64>,
        from: &Lanes<u64>,
        sizes: &Lanes<u32>,
        mask: Mask,
    ) -> Result<(), Fault> {
        let whole = mask & lanes_where(|lane| sizes[lane] as usize == N);
        let partial = mask & !whole & lanes_where(|lane| sizes[lane] != 0);
        check_alignment(to, mask, N)?;
        check_alignment(from, partial, N)?;
        let mut values = self.load::<N>(warp, Space::Global, from, whole, Ordering::Plain)?;
        for lane in lanes(partial) {
            let size = sizes[lane] as usize;
            let value =
                values[lane].get_mut(..size).ok_or_else(|| Fault::new(lane, "source size over the copy's size"))?;
            let bytes = self.global.read(from[lane], size, Ordering::Plain);
            value.copy_from_slice(bytes.map_err(|problem| Fault::new(lane, problem))?);
            self.run.global_bytes_read += size;
        }
        self.count_shared_access(to, mask, N);
        self.shared.write(warp.index, to, mask, &values, true)?;
        warp.copies.start(mask, each_lane(|lane| to[lane] as u32), N);
        Ok(())
    }

    /// An atomic update by each lane in turn. Returns the values that they found.
    pub fn update<const N: usize>(
        &mut self,
        warp: &Warp,
        space: Space,
        addresses: &Lanes<u64>,
        mask: Mask,
        change: impl Fn(usize, u64) -> u64,
    ) -> Result<Lanes<u64>, Fault> {
        check_alignment(addresses, mask, N)?;
        let mut found = [0; LANES];
        let mut change = |lane: usize, old: [u8; N]| {
            found[lane] = old.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
            let new = change(lane, found[lane]).to_le_bytes();
            std::array::from_fn(|index| new[index])
        };
        if space == Space::Shared {
            self.shared.update(warp.index, addresses, mask, change)?;
        } else {
            for lane in lanes(mask) {
                self.update_global(addresses[lane], |old| change(lane, old))
                    .map_err(|problem| Fault::new(lane, problem))?;
            }
        }
        Ok(found)
    }

    fn update_global<const N: usize>(
        &mut self,
        address: u64,
        change: impl FnOnce([u8; N]) -> [u8; N],
    ) -> Result<(), String> {
        let mut old = [0; N];
        old.copy_from_slice(self.global.read(address, N, Ordering::Strong)?);
        self.global.write(address, &change(old), Ordering::Strong)?;
        self.global.blocks.acquire(address);
        self.global.blocks.publish(address);
        Ok(())
    }
}
