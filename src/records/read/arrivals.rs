//! Tickets for a loop that has other work to do while a pipe is quiet.

use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};

use anyhow::{Result, anyhow};

use super::tickets::{Entry, Tickets};

/// Enough that the reader does not stall between two looks, and few enough that the largest rows fit in memory.
const MOST_AHEAD: usize = 32;

pub struct Arrivals(Source);

enum Source {
    /// Always has its next ticket, so that the same file gives the same batches.
    File(Box<Tickets>),
    Pipe(Ahead<Entry>),
}

impl Arrivals {
    pub fn of(mut tickets: Tickets) -> Self {
        if !tickets.is_pipe {
            return Self(Source::File(Box::new(tickets)));
        }
        Self(Source::Pipe(Ahead::new(move |send| {
            tickets.all(send);
            Ok(())
        })))
    }

    /// `None` at the end, or unless `may_wait`, while no ticket has arrived.
    pub fn next(&mut self, may_wait: bool) -> Option<Result<Entry>> {
        match &mut self.0 {
            Source::File(tickets) => tickets.next(),
            Source::Pipe(ahead) => ahead.take(may_wait),
        }
    }
}

/// Items from a thread of their own. It ends with a `None`, so that a reader that died is not taken for one that is done.
pub(super) struct Ahead<T>(Option<Receiver<Option<Result<T>>>>);

impl<T: Send + 'static> Ahead<T> {
    /// `produce` gets a function that hands an item over, and says whether more are wanted.
    pub fn new(produce: impl FnOnce(&dyn Fn(Result<T>) -> bool) -> Result<()> + Send + 'static) -> Self {
        let (sender, receiver) = sync_channel(MOST_AHEAD);
        std::thread::spawn(move || {
            let outcome = produce(&|item| sender.send(Some(item)).is_ok());
            sender.send(outcome.err().map(Err))
        });
        Self(Some(receiver))
    }

    fn take(&mut self, may_wait: bool) -> Option<Result<T>> {
        let receiver = self.0.as_ref()?;
        let item = match if may_wait { receiver.recv().map_err(TryRecvError::from) } else { receiver.try_recv() } {
            Ok(item) => item,
            Err(TryRecvError::Empty) => return None,
            Err(TryRecvError::Disconnected) => Some(Err(anyhow!("the reader stopped before the end"))),
        };
        if !matches!(item, Some(Ok(_))) {
            self.0 = None;
        }
        item
    }
}

impl<T: Send + 'static> Iterator for Ahead<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        self.take(true)
    }
}
