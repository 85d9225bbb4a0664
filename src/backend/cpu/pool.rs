//! Threads that stay alive between operations.
//!
//! A job is a range of units. Each thread starts with an equal, contiguous share, so that it reads weights as one
//! stream, and then takes from the far end of the others' shares. The caller works too, and waits only for units that
//! were claimed: a worker that the system has not scheduled holds nothing up.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::simd::share;

/// Longer than the gaps within a pass, and short enough that an idle or crowded machine loses little.
const SPIN: Duration = Duration::from_micros(200);

type Task<'a> = &'a (dyn Fn(Range<usize>) + Sync);

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// Held for a job, as the pool runs one at a time.
    turn: Mutex<()>,
}

#[derive(Default)]
struct Shared {
    /// One for each thread, the caller's first.
    queues: Vec<Queue>,
    task: AtomicPtr<Task<'static>>,
    unfinished_units: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    jobs_posted: AtomicUsize,
    closing: AtomicBool,
    posted: Signal,
    finished: Signal,
}

impl Pool {
    /// `threads` counts the caller.
    pub fn new(threads: usize) -> Result<Self> {
        let queues = (0..threads).map(|_| Queue::default()).collect();
        let shared = Arc::new(Shared { queues, ..Shared::default() });
        let mut pool = Self { shared, workers: Vec::new(), turn: Mutex::new(()) };
        for index in 1..threads {
            let shared = Arc::clone(&pool.shared);
            let worker = thread::Builder::new().name(format!("cpu-{index}")).spawn(move || shared.serve(index));
            pool.workers.push(worker.with_context(|| format!("cannot start {threads} threads; ask for fewer"))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.queues.len()
    }

    /// Calls `task` on disjoint ranges that cover `0..units`. No range crosses a multiple of `grain`, and a single
    /// grain is not shared out. A panic in a task is raised here once the other tasks are done.
    pub fn split(&self, units: usize, grain: usize, task: impl Fn(Range<usize>) + Sync) {
        assert!(units < 1 << Queue::UNIT_BITS && (1..256).contains(&grain), "a job must fit a queue's word");
        if (1..=grain).contains(&units) {
            return task(0..units);
        }
        let (shared, _turn) = (&*self.shared, lock(&self.turn));
        let task: Task = &task;
        shared.task.store((&raw const task).cast_mut().cast(), SeqCst);
        shared.unfinished_units.store(units, SeqCst);
        for (index, queue) in shared.queues.iter().enumerate() {
            queue.fill(share(units, self.threads(), index), grain);
        }
        shared.jobs_posted.fetch_add(1, SeqCst);
        shared.posted.notify();

        shared.work(0);
        shared.finished.wait_until(|| shared.unfinished_units.load(SeqCst) == 0);
        if let Some(panic) = lock(&shared.panic).take() {
            resume_unwind(panic);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closing.store(true, SeqCst);
        self.shared.posted.notify();
        for worker in self.workers.drain(..) {
            worker.join().expect("workers catch their tasks' panics");
        }
    }
}

impl Shared {
    fn serve(&self, thread: usize) {
        while !self.closing.load(SeqCst) {
            let seen = self.jobs_posted.load(SeqCst);
            self.work(thread);
            self.posted.wait_until(|| self.jobs_posted.load(SeqCst) != seen || self.closing.load(SeqCst));
        }
    }

    /// Runs tasks until there is none left to claim.
    fn work(&self, thread: usize) {
        let mut done = 0;
        for offset in 0..self.queues.len() {
            let queue = &self.queues[(thread + offset) % self.queues.len()];
            while let Some(units) = queue.claim(offset == 0) {
                done += units.len();
                // SAFETY: `split` sets the task before it fills the queues, and keeps it alive until every unit has
                // been reported finished, which those just claimed have not.
                let task = unsafe { *self.task.load(SeqCst) };
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| task(units))) {
                    lock(&self.panic).get_or_insert(panic);
                }
            }
        }
        if done > 0 && self.unfinished_units.fetch_sub(done, SeqCst) == done {
            self.finished.notify();
        }
    }
}

/// A thread's unclaimed units and their grain in one word, so that a claim is one atomic step. It has cache lines to
/// itself.
#[derive(Default)]
#[repr(align(128))]
struct Queue(AtomicU64);

impl Queue {
    const UNIT_BITS: u32 = 28;

    fn pack(units: Range<usize>, grain: usize) -> u64 {
        ((grain as u64) << Self::UNIT_BITS | units.end as u64) << Self::UNIT_BITS | units.start as u64
    }

    fn unpack(word: u64) -> (Range<usize>, usize) {
        let field = |index: u32| (word >> (index * Self::UNIT_BITS)) as usize % (1 << Self::UNIT_BITS);
        (field(0)..field(1), field(2))
    }

    fn fill(&self, units: Range<usize>, grain: usize) {
        self.0.store(Self::pack(units, grain), SeqCst);
    }

    /// Takes up to a grain: from the front for the owner, and from the back for any other thread.
    fn claim(&self, is_owner: bool) -> Option<Range<usize>> {
        let mut word = self.0.load(SeqCst);
        loop {
            let (Range { start, end }, grain) = Self::unpack(word);
            if start == end {
                return None;
            }
            let (claimed, left) = if is_owner {
                let cut = end.min((start + 1).next_multiple_of(grain));
                (start..cut, cut..end)
            } else {
                let cut = start.max((end - 1) / grain * grain);
                (cut..end, start..cut)
            };
            match self.0.compare_exchange_weak(word, Self::pack(left, grain), SeqCst, SeqCst) {
                Ok(_) => return Some(claimed),
                Err(changed) => word = changed,
            }
        }
    }
}

/// Lets threads wait for a condition on atomics: spinning at first, then asleep.
#[derive(Default)]
struct Signal {
    sleepers: AtomicUsize,
    bed: Mutex<()>,
    alarm: Condvar,
}

impl Signal {
    fn wait_until(&self, ready: impl Fn() -> bool) {
        let start = Instant::now();
        while !ready() {
            if start.elapsed() > SPIN {
                self.sleepers.fetch_add(1, SeqCst);
                drop(self.alarm.wait_while(lock(&self.bed), |()| !ready()));
                self.sleepers.fetch_sub(1, SeqCst);
            }
            std::hint::spin_loop();
        }
    }

    /// Call after making the condition true. It is only a load while nobody sleeps.
    fn notify(&self) {
        if self.sleepers.load(SeqCst) > 0 {
            // Taking the lock waits out a sleeper that has tested the condition but is not yet asleep.
            drop(lock(&self.bed));
            self.alarm.notify_all();
        }
    }
}

/// For locks whose data no panic can leave half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
