//! Shared memory, with a stamp of each byte's last write and last read, from which races are found.
//!
//! A clock ticks at every barrier. Two threads' accesses are ordered only if a barrier that covers both lies between
//! their stamps, so a race is found whichever of them the emulator happened to run first.

use super::LANES;

/// A stamp is a time in the top 20 bits, two flags, and a thread in the low 10.
type Stamp = u32;
const THREAD: Stamp = 0x3ff;
const WARP: Stamp = THREAD & !(LANES as Stamp - 1);
/// Of a read: other lanes of that warp, or other warps, read it too with no barrier between.
const OTHER_LANES: Stamp = 1 << 10;
const OTHER_WARPS: Stamp = 1 << 11;
/// Of a write: it was atomic, so other threads may have had a part in the value.
const ATOMIC: Stamp = OTHER_WARPS;
const TICK: Stamp = 1 << 12;
/// The time of a write that `cp.async` has started and no wait has completed.
const IN_FLIGHT: Stamp = !(TICK - 1);

#[derive(Default)]
pub struct Shared {
    bytes: Vec<u8>,
    writes: Vec<Stamp>,
    reads: Vec<Stamp>,
    now: Stamp,
    block_started: Stamp,
    block_synchronized: Stamp,
    warps_synchronized: [Stamp; 32],
}

/// One thread's view of the past.
#[derive(Clone, Copy)]
struct View {
    thread: Stamp,
    block_started: Stamp,
    block_synchronized: Stamp,
    warp_synchronized: Stamp,
}

// These use `&` and `|`, not `&&` and `||`, so that the stamps of an access are checked as one vector.
impl View {
    #[inline(always)]
    fn races_other_warp(self, stamp: Stamp) -> bool {
        (stamp >= self.block_synchronized) & (stamp & (WARP | OTHER_WARPS) != self.thread & WARP)
    }

    #[inline(always)]
    fn races_other_lane(self, stamp: Stamp) -> bool {
        (stamp >= self.warp_synchronized) & (stamp & (THREAD | OTHER_LANES) != self.thread)
    }

    #[inline(always)]
    fn races(self, stamp: Stamp) -> bool {
        self.races_other_warp(stamp) | self.races_other_lane(stamp) | (stamp >= IN_FLIGHT)
    }

    #[inline(always)]
    fn cannot_read(self, write: Stamp) -> bool {
        self.races(write) | (write < self.block_started)
    }

    #[cold]
    fn explain(self, offset: usize, writes: &[Stamp], reads: &[Stamp]) -> String {
        let racing = |stamps: &[Stamp]| stamps.iter().copied().find(|&stamp| self.races(stamp));
        let culprit = |stamp: Stamp| match stamp & THREAD {
            thread if thread == self.thread => "another thread".to_string(),
            thread => format!("thread {thread}"),
        };
        match (racing(writes), racing(reads)) {
            (Some(IN_FLIGHT..), _) => format!("cp.async to shared byte {offset} has not been waited for"),
            (Some(write), _) => {
                format!("shared-memory race: {} wrote byte {offset}, with no barrier since", culprit(write))
            }
            (_, Some(read)) => {
                format!("shared-memory race: {} read byte {offset}, with no barrier since", culprit(read))
            }
            _ => format!("read of unwritten shared memory at byte {offset}"),
        }
    }
}

#[inline(always)]
fn any<const N: usize>(stamps: &[Stamp; N], test: impl Fn(Stamp) -> bool) -> bool {
    let mut found = false;
    for &stamp in stamps {
        found |= test(stamp);
    }
    found
}

/// The bytes of one access, with their stamps.
struct Place<'a, const N: usize> {
    bytes: &'a mut [u8; N],
    writes: &'a mut [Stamp; N],
    reads: &'a mut [Stamp; N],
    view: View,
    stamp: Stamp,
}

impl Shared {
    /// The stamps of earlier blocks are older than this one's start, so they need no clearing until time runs short.
    pub fn start_block(&mut self, bytes: usize) {
        if self.now > IN_FLIGHT / 2 {
            *self = Self::default();
        }
        self.bytes.resize(bytes, 0);
        for stamps in [&mut self.writes, &mut self.reads] {
            stamps.resize(bytes.max(stamps.len()), 0);
        }
        self.synchronize_block();
        self.block_started = self.now;
    }

    pub fn synchronize_block(&mut self) {
        self.synchronize_warp(0);
        self.block_synchronized = self.now;
        self.warps_synchronized.fill(self.now);
    }

    pub fn synchronize_warp(&mut self, warp: usize) {
        self.now += TICK;
        assert!(self.now < IN_FLIGHT, "a block passes fewer than half a million barriers");
        self.warps_synchronized[warp] = self.now;
    }

    #[inline(always)]
    fn place<const N: usize>(&mut self, offset: usize, thread: usize) -> Result<Place<'_, N>, String> {
        #[inline(always)]
        fn chunk<T, const N: usize>(all: &mut [T], offset: usize) -> Option<&mut [T; N]> {
            all.get_mut(offset..)?.first_chunk_mut()
        }
        let size = self.bytes.len();
        let view = View {
            thread: thread as Stamp,
            block_started: self.block_started,
            block_synchronized: self.block_synchronized,
            warp_synchronized: self.warps_synchronized[thread / LANES % 32],
        };
        match (chunk(&mut self.bytes, offset), chunk(&mut self.writes, offset), chunk(&mut self.reads, offset)) {
            (Some(bytes), Some(writes), Some(reads)) => {
                Ok(Place { bytes, writes, reads, view, stamp: self.now | view.thread })
            }
            _ => Err(out_of_bounds(N, offset, size)),
        }
    }

    #[inline(always)]
    pub fn read<const N: usize>(&mut self, offset: usize, thread: usize) -> Result<[u8; N], String> {
        let Place { bytes, writes, reads, view, stamp } = self.place::<N>(offset, thread)?;
        if any(writes, |write| view.cannot_read(write)) {
            return Err(view.explain(offset, writes, &[]));
        }
        for read in reads {
            let other_warps = if view.races_other_warp(*read) { OTHER_WARPS } else { 0 };
            let other_lanes = if view.races_other_lane(*read) { OTHER_LANES } else { 0 };
            *read = stamp | other_warps | other_lanes;
        }
        Ok(*bytes)
    }

    /// A write that is `in_flight` may not be touched until it has [landed](Self::land).
    #[inline(always)]
    pub fn write<const N: usize>(
        &mut self,
        offset: usize,
        thread: usize,
        value: [u8; N],
        in_flight: bool,
    ) -> Result<(), String> {
        let Place { bytes, writes, reads, view, stamp } = self.place::<N>(offset, thread)?;
        if any(writes, |write| view.races(write)) | any(reads, |read| view.races(read)) {
            return Err(view.explain(offset, writes, reads));
        }
        (*bytes, *writes) = (value, [if in_flight { IN_FLIGHT } else { stamp }; N]);
        Ok(())
    }

    #[inline(always)]
    pub fn land(&mut self, offset: usize, bytes: usize, thread: usize) {
        let stamps = [self.now | thread as Stamp; 4];
        self.writes[offset..offset + bytes].as_chunks_mut().0.fill(stamps);
    }

    /// An atomic update, which races with anything but another one. Returns the old value.
    pub fn update<const N: usize>(
        &mut self,
        offset: usize,
        thread: usize,
        change: impl Fn([u8; N]) -> [u8; N],
    ) -> Result<[u8; N], String> {
        let Place { bytes, writes, reads, view, stamp } = self.place::<N>(offset, thread)?;
        let is_atomic = |write| write & ATOMIC != 0 && write >= view.block_started;
        if any(writes, |write| !is_atomic(write) && view.cannot_read(write)) | any(reads, |read| view.races(read)) {
            return Err(view.explain(offset, writes, reads));
        }
        *writes = [stamp | ATOMIC; N];
        Ok(std::mem::replace(bytes, change(*bytes)))
    }
}

#[cold]
fn out_of_bounds(bytes: usize, offset: usize, size: usize) -> String {
    format!("out of bounds: {bytes} bytes at {offset} in shared memory of {size}")
}
