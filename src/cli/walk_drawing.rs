//! Walks through the masks as text, and what they cost.

use std::time::Duration;

use trieage::constraint::{Compiled, Walk};
use trieage::model::Tokenizer;

use super::trie_drawing::token_label;

const MAX_LINES: usize = 100;

/// A line for each run of forced tokens, and one for each choice.
pub fn draw_walk(walk: &Walk, tokenizer: &Tokenizer) -> String {
    let forced = |tokens: &[u32]| {
        let labels: Vec<String> = tokens.iter().map(|&token| token_label(token, tokenizer)).collect();
        (!labels.is_empty()).then(|| format!("  {:>25}  {}", "forced", labels.join("  ")))
    };
    let (mut lines, mut drawn) = (Vec::new(), 0);
    for choice in &walk.choices {
        lines.extend(forced(&walk.tokens[drawn..choice.at]));
        let token = walk.tokens.get(choice.at).map(|&token| token_label(token, tokenizer));
        let token = token.unwrap_or_else(|| if walk.is_complete { "stop" } else { "none of them fits" }.into());
        lines.push(format!("  {:>7} allowed {:>9}  {token}", choice.allowed, share(choice.share)));
        drawn = walk.tokens.len().min(choice.at + 1);
    }
    lines.extend(forced(&walk.tokens[drawn..]));
    if lines.len() > MAX_LINES {
        let left_out = format!("  … {} more lines", lines.len() - MAX_LINES);
        lines.splice(MAX_LINES.., [left_out]);
    }
    lines.join("\n")
}

/// The path that was chosen, and the measurements over some walks.
pub fn measurements(compiled: &Compiled, compile_time: Duration, walks: &[Walk]) -> String {
    let path = match compiled {
        Compiled::Trie(_) => "trie, since every field lists its values; the masks are made ahead",
        Compiled::Grammar(_) => "general grammar; the host makes each mask while the layers run",
    };
    let mut text = format!("path:        {path}\ncompile:     {:.2} ms\n", compile_time.as_secs_f64() * 1e3);
    let mut choices: Vec<_> = walks.iter().flat_map(|walk| &walk.choices).collect();
    choices.sort_by_key(|choice| choice.time);
    if let Some(slowest) = choices.last() {
        let [median, slowest] = [choices[choices.len() / 2], slowest].map(|choice| choice.time.as_secs_f64() * 1e6);
        let mean = choices.iter().map(|choice| choice.share).sum::<f64>() / choices.len() as f64;
        text +=
            &format!("a mask:      {median:.1} µs at the median of {}, the slowest {slowest:.0} µs\n", choices.len());
        text += &format!("allowed:     {} of the vocabulary on average\n", share(mean));
    }
    text
}

fn share(fraction: f64) -> String {
    format!("{:.4}%", 100.0 * fraction)
}
