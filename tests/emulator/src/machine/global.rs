//! Global memory: the allocations, which of their bytes have been written, and by which block.

use std::ops::Range;

use memmap2::{MmapMut, MmapOptions};

use super::conflicts::{Blocks, Ordering, Serial};
use super::{Fault, Lanes, Mask, lanes, lanes_where};

/// Device addresses lie above any of the host's, far apart, and are never reused, so a stray one hits nothing.
const FIRST_ADDRESS: u64 = 1 << 60;
const SPACING: u64 = 1 << 36;
/// Writers are tracked for pairs of bytes, the size of the smallest number that kernels store.
const GRANULE: usize = 2;

#[derive(Default)]
pub struct Global {
    /// Sorted by address.
    allocations: Vec<Allocation>,
    made: u64,
    /// The allocation of the last access, which the next lane's mostly shares.
    recent: usize,
    pub blocks: Blocks,
}

struct Allocation {
    address: u64,
    bytes: MmapMut,
    /// A byte for each byte, 1 once it is written. `None` when all are.
    written: Option<MmapMut>,
    /// A [`Serial`] for each granule.
    writers: MmapMut,
    last_writer: Serial,
}

/// Zeroes that take no memory until they are touched.
fn zeroes(bytes: usize) -> MmapMut {
    MmapOptions::new().len(bytes).no_reserve_swap().map_anon().expect("the host has address space to spare")
}

/// Eight marks at a time.
#[inline(always)]
fn all_set(marks: &[u8]) -> bool {
    let (words, rest) = marks.as_chunks::<8>();
    words.iter().all(|&word| word == [1; 8]) && rest.iter().all(|&mark| mark == 1)
}

impl Allocation {
    #[inline(always)]
    fn range(&self, address: u64, bytes: usize) -> Option<Range<usize>> {
        let start = address.wrapping_sub(self.address) as usize;
        (start <= self.bytes.len() && bytes <= self.bytes.len() - start).then(|| start..start + bytes)
    }

    #[inline(always)]
    fn check_written(&self, range: Range<usize>) -> Result<(), String> {
        match &self.written {
            Some(written) if !all_set(&written[range.clone()]) => Err(self.unwritten(range)),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn check_read(
        &mut self,
        start: usize,
        bytes: usize,
        blocks: &mut Blocks,
        ordering: Ordering,
    ) -> Result<(), String> {
        self.check_written(start..start + bytes)?;
        self.check_writers(start, bytes, blocks, ordering)
    }

    #[cold]
    fn unwritten(&self, range: Range<usize>) -> String {
        format!("read of unwritten global memory in bytes {range:?} of an allocation of {}", self.bytes.len())
    }

    #[inline(always)]
    fn mark_written(&mut self, range: Range<usize>) {
        match &mut self.written {
            Some(written) if range.len() < written.len() => written[range].fill(1),
            written => *written = None,
        }
    }

    #[inline(always)]
    fn writers(&mut self, start: usize, bytes: usize) -> &mut [[u8; 4]] {
        &mut self.writers.as_chunks_mut().0[start / GRANULE..][..bytes.div_ceil(GRANULE)]
    }

    #[inline(always)]
    fn check_writers(
        &mut self,
        start: usize,
        bytes: usize,
        blocks: &mut Blocks,
        ordering: Ordering,
    ) -> Result<(), String> {
        if self.last_writer > blocks.before_launch {
            for &mut writer in self.writers(start, bytes) {
                blocks.check(Serial::from_ne_bytes(writer), ordering)?;
            }
        }
        Ok(())
    }
}

impl Global {
    pub fn is_on_device(address: u64) -> bool {
        address >= FIRST_ADDRESS
    }

    /// Pinned memory has its host address, and counts as written because the host's writes cannot be seen.
    pub fn allocate(&mut self, size: usize, pinned: bool) -> u64 {
        let bytes = zeroes(size);
        let address = if pinned { bytes.as_ptr() as u64 } else { FIRST_ADDRESS + self.made * SPACING };
        self.made += 1;
        let writers = zeroes(size.div_ceil(GRANULE) * size_of::<Serial>());
        let allocation =
            Allocation { address, bytes, written: (!pinned).then(|| zeroes(size)), writers, last_writer: 0 };
        self.allocations.insert(self.allocations.partition_point(|other| other.address < address), allocation);
        address
    }

    /// The size of the allocation that starts at `address`.
    pub fn size(&self, address: u64) -> Option<usize> {
        self.allocations
            .iter()
            .find(|allocation| allocation.address == address)
            .map(|allocation| allocation.bytes.len())
    }

    /// The size of the allocation that holds `address`, or 0.
    pub fn size_around(&mut self, address: u64) -> usize {
        self.find(address, 1).map_or(0, |(allocation, ..)| allocation.bytes.len())
    }

    pub fn free(&mut self, address: u64) {
        self.allocations.retain(|allocation| allocation.address != address);
    }

    pub fn holds(&mut self, address: u64) -> bool {
        self.find(address, 1).is_ok()
    }

    #[inline(always)]
    fn find(&mut self, address: u64, bytes: usize) -> Result<(&mut Allocation, Range<usize>, &mut Blocks), String> {
        let range = match self.allocations.get(self.recent).and_then(|recent| recent.range(address, bytes)) {
            Some(range) => range,
            None => self.search(address, bytes)?,
        };
        Ok((&mut self.allocations[self.recent], range.start..range.start + bytes, &mut self.blocks))
    }

    fn search(&mut self, address: u64, bytes: usize) -> Result<Range<usize>, String> {
        self.recent = self.allocations.partition_point(|allocation| allocation.address <= address).saturating_sub(1);
        let near = self.allocations.get(self.recent).filter(|near| address.wrapping_sub(near.address) < SPACING / 2);
        let near = near.ok_or_else(|| format!("out of bounds: address {address:#x} is in no allocation"))?;
        near.range(address, bytes).ok_or_else(|| {
            let (offset, size) = (address - near.address, near.bytes.len());
            format!("out of bounds: {bytes} bytes at {offset} in an allocation of {size}")
        })
    }

    /// The source of a copy.
    pub fn source(&mut self, address: u64, bytes: usize) -> Result<&[u8], String> {
        let (allocation, range, _) = self.find(address, bytes)?;
        allocation.check_written(range.clone())?;
        Ok(&allocation.bytes[range])
    }

    /// The destination of a copy, all of which the caller writes.
    pub fn destination(&mut self, address: u64, bytes: usize) -> Result<&mut [u8], String> {
        let (allocation, range, _) = self.find(address, bytes)?;
        allocation.mark_written(range.clone());
        Ok(&mut allocation.bytes[range])
    }

    pub fn fill(&mut self, address: u64, bytes: usize, value: u8) -> Result<(), String> {
        // Pages that already hold the value are left alone, so that a large zeroed cache stays uncommitted.
        for page in self.destination(address, bytes)?.chunks_mut(4096) {
            if *page != [value; 4096][..page.len()] {
                page.fill(value);
            }
        }
        Ok(())
    }

    /// A warp's read. Its lanes mostly share an allocation, which is then found and examined once for them all.
    #[inline(always)]
    pub fn read_lanes<const N: usize>(
        &mut self,
        addresses: &Lanes<u64>,
        mut mask: Mask,
        ordering: Ordering,
        values: &mut Lanes<[u8; N]>,
    ) -> Result<(), Fault> {
        while let Some(first) = lanes(mask).next() {
            let (allocation, _, blocks) =
                self.find(addresses[first], N).map_err(|problem| Fault::new(first, problem))?;
            let (start, chunks) = (allocation.address, allocation.bytes.as_chunks::<N>().0);
            let chunk_of = |lane: usize| addresses[lane].wrapping_sub(start) as usize / N;
            let inside = mask & lanes_where(|lane| chunk_of(lane) < chunks.len());
            for lane in lanes(inside) {
                values[lane] = chunks[chunk_of(lane)];
            }
            if allocation.written.is_some() || allocation.last_writer > blocks.before_launch {
                for lane in lanes(inside) {
                    allocation
                        .check_read(chunk_of(lane) * N, N, blocks, ordering)
                        .map_err(|problem| Fault::new(lane, problem))?;
                }
            }
            mask &= !inside;
        }
        Ok(())
    }

    /// A thread's read.
    #[inline(always)]
    pub fn read(&mut self, address: u64, bytes: usize, ordering: Ordering) -> Result<&[u8], String> {
        let (allocation, range, blocks) = self.find(address, bytes)?;
        allocation.check_read(range.start, bytes, blocks, ordering)?;
        Ok(&allocation.bytes[range])
    }

    /// A thread's write.
    #[inline(always)]
    pub fn write(&mut self, address: u64, value: &[u8], ordering: Ordering) -> Result<(), String> {
        let (allocation, range, blocks) = self.find(address, value.len())?;
        allocation.check_writers(range.start, value.len(), blocks, ordering)?;
        allocation.writers(range.start, value.len()).fill(blocks.current.to_ne_bytes());
        allocation.last_writer = blocks.current;
        allocation.mark_written(range.clone());
        allocation.bytes[range].copy_from_slice(value);
        Ok(())
    }
}
