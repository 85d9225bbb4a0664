//! Shared memory, with a stamp of each byte's last write and last read, from which races are found.
//!
//! A clock ticks at every barrier. Two threads' accesses are ordered only if a barrier that covers both lies between
//! their stamps, so a race is found whichever of them the emulator happened to run first.

use super::{Fault, LANES, Lanes, Mask, lanes};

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

    /// Calls `access` with each lane's bytes in turn. It returns whether the lane was allowed to.
    #[inline(always)]
    fn each<const N: usize>(
        &mut self,
        warp: usize,
        offsets: &Lanes<u64>,
        mask: Mask,
        mut access: impl FnMut(usize, Place<N>) -> bool,
    ) -> Result<(), Fault> {
        let Self { now, block_started, block_synchronized, .. } = *self;
        let (size, warp_synchronized) = (self.bytes.len(), self.warps_synchronized[warp]);
        // Accesses are aligned, so each is one whole chunk.
        let bytes = self.bytes.as_chunks_mut::<N>().0;
        let (writes, reads) =
            (&mut self.writes.as_chunks_mut().0[..bytes.len()], &mut self.reads.as_chunks_mut().0[..bytes.len()]);
        for lane in lanes(mask) {
            let (offset, thread) = (offsets[lane] as usize, (warp * LANES + lane) as Stamp);
            let (chunk, view) = (offset / N, View { thread, block_started, block_synchronized, warp_synchronized });
            if chunk >= bytes.len() {
                return Err(out_of_bounds(lane, N, offset, size));
            }
            let place = Place {
                bytes: &mut bytes[chunk],
                writes: &mut writes[chunk],
                reads: &mut reads[chunk],
                view,
                stamp: now | thread,
            };
            if !access(lane, place) {
                return Err(self.explain(thread, offset, N));
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn read<const N: usize>(
        &mut self,
        warp: usize,
        offsets: &Lanes<u64>,
        mask: Mask,
        values: &mut Lanes<[u8; N]>,
    ) -> Result<(), Fault> {
        self.each(
            warp,
            offsets,
            mask,
            #[inline(always)]
            |lane, Place { bytes, writes, reads, view, stamp }| {
                let mut stamps = *reads;
                for read in &mut stamps {
                    let other_warps = if view.races_other_warp(*read) { OTHER_WARPS } else { 0 };
                    let other_lanes = if view.races_other_lane(*read) { OTHER_LANES } else { 0 };
                    *read = stamp | other_warps | other_lanes;
                }
                let is_allowed = !any(writes, |write| view.cannot_read(write));
                // A read cannot race with reads, so none may be blamed for its fault.
                (values[lane], *reads) = (*bytes, if is_allowed { stamps } else { [0; N] });
                is_allowed
            },
        )
    }

    /// A write that is `in_flight` may not be touched until it has [landed](Self::land).
    #[inline(always)]
    pub fn write<const N: usize>(
        &mut self,
        warp: usize,
        offsets: &Lanes<u64>,
        mask: Mask,
        values: &Lanes<[u8; N]>,
        in_flight: bool,
    ) -> Result<(), Fault> {
        self.each(
            warp,
            offsets,
            mask,
            #[inline(always)]
            |lane, Place { bytes, writes, reads, view, stamp }| {
                let is_allowed = !any(writes, |write| view.races(write)) & !any(reads, |read| view.races(read));
                if is_allowed {
                    (*bytes, *writes) = (values[lane], [if in_flight { IN_FLIGHT } else { stamp }; N]);
                }
                is_allowed
            },
        )
    }

    #[inline(always)]
    pub fn land(&mut self, offset: usize, bytes: usize, thread: usize) {
        let stamps = [self.now | thread as Stamp; 4];
        self.writes[offset..offset + bytes].as_chunks_mut().0.fill(stamps);
    }

    /// An atomic update, which races with anything but another one.
    pub fn update<const N: usize>(
        &mut self,
        warp: usize,
        offsets: &Lanes<u64>,
        mask: Mask,
        mut change: impl FnMut(usize, [u8; N]) -> [u8; N],
    ) -> Result<(), Fault> {
        self.each(warp, offsets, mask, |lane, Place { bytes, writes, reads, view, stamp }| {
            let is_atomic = |write| write & ATOMIC != 0 && write >= view.block_started;
            let is_allowed = !any(writes, |write| !is_atomic(write) && view.cannot_read(write))
                & !any(reads, |read| view.races(read));
            if is_allowed {
                (*bytes, *writes) = (change(lane, *bytes), [stamp | ATOMIC; N]);
            }
            is_allowed
        })
    }

    /// Why a thread's access was not allowed.
    #[cold]
    fn explain(&self, thread: Stamp, offset: usize, bytes: usize) -> Fault {
        let Self { block_started, block_synchronized, .. } = *self;
        let view = View {
            thread,
            block_started,
            block_synchronized,
            warp_synchronized: self.warps_synchronized[thread as usize / LANES],
        };
        let racing = |stamps: &[Stamp]| stamps[offset..][..bytes].iter().copied().find(|&stamp| view.races(stamp));
        let race = |stamp: Stamp, deed| {
            let culprit =
                if stamp & THREAD == thread { "another thread".into() } else { format!("thread {}", stamp & THREAD) };
            format!("shared-memory race: {culprit} {deed} byte {offset}, with no barrier since")
        };
        let problem = match (racing(&self.writes), racing(&self.reads)) {
            (Some(IN_FLIGHT..), _) => format!("cp.async to shared byte {offset} has not been waited for"),
            (Some(write), _) => race(write, "wrote"),
            (_, Some(read)) => race(read, "read"),
            _ => format!("read of unwritten shared memory at byte {offset}"),
        };
        Fault::new(thread as usize % LANES, problem)
    }
}

#[cold]
fn out_of_bounds(lane: usize, bytes: usize, offset: usize, size: usize) -> Fault {
    Fault::new(lane, format!("out of bounds: {bytes} bytes at {offset} in shared memory of {size}"))
}
