//! Shows downloads, fits and profiles on standard error.

use std::cell::RefCell;

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use trieage::model::Download;

/// A callback for `Checkpoint::open`: a line for each file, and on a terminal a bar while it arrives.
pub fn downloads() -> impl Fn(Download) {
    let bar = RefCell::new(ProgressBar::hidden());
    move |Download { file, done, total }| {
        if done == 0 {
            eprintln!("downloading {file} ({})", HumanBytes(total));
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
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}, {eta} left").expect("the template is valid");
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
