//! Shows downloads, fits, profiles and answers on standard error.

use std::cell::RefCell;
use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

use indicatif::{
    HumanBytes, HumanCount, HumanDuration, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle,
};
use trieage::model::Download;

use super::say;

/// When the tickets' progress first shows, and how often from then on: as a bar, and as lines in a log.
const ON_A_TERMINAL: [Duration; 2] = [Duration::from_secs(1), Duration::from_millis(200)];
const IN_A_LOG: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(30)];

/// A callback for `Checkpoint::open`: a line for each file, and on a terminal a bar while it arrives.
pub fn downloads() -> impl Fn(Download) {
    let bar = RefCell::new(ProgressBar::hidden());
    move |Download { file, done, total }| {
        if done == 0 {
            say(format_args!("downloading {file} ({})", HumanBytes(total)));
            let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left");
            let style = style.expect("the template is valid");
            bar.replace(ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear));
        }
        bar.borrow().set_position(done);
        if done == total {
            bar.borrow().finish_and_clear();
        }
    }
}

/// A callback for a fit or a profile: on a terminal, a bar for each stage, which goes when the callback is dropped.
pub fn stages() -> impl Fn(&'static str, usize, usize) {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}, {per_sec:0}, {eta} left")
        .expect("the template is valid");
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    move |stage, done, total| {
        if bar.message() != stage {
            bar.reset();
            bar.set_message(stage);
        }
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    }
}

/// Shows how many tickets are answered, how fast, and how long the rest will take.
pub struct Answered {
    bar: ProgressBar,
    /// Counts the input, if it can be read twice. Only work that lasts a second has that done, beside it.
    counter: Option<Box<dyn FnOnce() -> Option<usize> + Send>>,
    kept: u64,
    fresh: u64,
    started: Instant,
    due: Duration,
    interval: Duration,
}

impl Answered {
    /// An earlier run has answered `kept` tickets.
    pub fn new(kept: u64, counter: impl FnOnce() -> Option<usize> + Send + 'static) -> Self {
        let style = ProgressStyle::with_template("{bar:20} {wide_msg}").expect("the template is valid");
        let [due, interval] = if stderr().is_terminal() { ON_A_TERMINAL } else { IN_A_LOG };
        let (bar, started) = (ProgressBar::hidden().with_style(style), Instant::now());
        Self { bar, counter: Some(Box::new(counter)), kept, fresh: 0, started, due, interval }
    }

    /// Writes a result, with the bar out of the way if that goes to the screen too.
    pub fn one_more<T>(&mut self, is_on_screen: bool, write: impl FnOnce() -> T) -> T {
        self.fresh += 1;
        let time = self.started.elapsed();
        if let Some(counter) = self.counter.take_if(|_| time >= ON_A_TERMINAL[0]) {
            let bar = self.bar.clone();
            bar.set_draw_target(ProgressDrawTarget::stderr());
            std::thread::spawn(move || counter().map(|total| bar.set_length(total as u64)));
        }
        if time >= self.due {
            self.due = time + self.interval;
            self.show(time);
        }
        if is_on_screen { self.bar.suspend(write) } else { write() }
    }

    fn show(&self, time: Duration) {
        let (done, rate) = (self.kept + self.fresh, rate(self.fresh, time));
        let line = match self.bar.length() {
            Some(total) => {
                let left = HumanDuration(time.mul_f64(total.saturating_sub(done) as f64 / self.fresh as f64));
                format!("{} of {} tickets, {rate}, {left} left", HumanCount(done), HumanCount(total))
            }
            None => format!("{} tickets, {rate}", HumanCount(done)),
        };
        self.bar.set_position(done);
        if self.bar.is_hidden() { say(line) } else { self.bar.set_message(line) }
    }
}

impl Drop for Answered {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

pub fn rate(tickets: u64, time: Duration) -> String {
    let rate = tickets as f64 / time.as_secs_f64();
    if rate < 10.0 { format!("{rate:.1} a second") } else { format!("{} a second", HumanCount(rate.round() as u64)) }
}
