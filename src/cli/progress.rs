//! Shows downloads on standard error.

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
