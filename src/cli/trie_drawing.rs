//! The trie as text. A continuation that several paths share is drawn once, under a number that they point to.

use std::collections::BTreeSet;

use trieage::constraint::{Edge, NodeId, Trie};
use trieage::model::Tokenizer;

/// The most branches that are drawn of one fork.
const MAX_BRANCHES: usize = 12;
/// Once a continuation has this many lines, its forks are only counted.
const MAX_LINES: usize = 100;

pub fn draw(trie: &Trie, tokenizer: &Tokenizer) -> String {
    let mut ways_in = vec![0_u8; trie.node_count()];
    for edge in trie.nodes().flat_map(|node| trie.edges(node)) {
        ways_in[edge.to.index()] = ways_in[edge.to.index()].saturating_add(1);
    }
    let mut drawing = Drawing { trie, tokenizer, ways_in, undrawn: BTreeSet::from([trie.root()]), lines: Vec::new() };
    let mut text = String::from("Each token is shown as `text` id. Forced tokens take no step; a fork takes one.\n");
    // Edges lead to lower ids, so a continuation comes after everything that points to it.
    while let Some(node) = drawing.undrawn.pop_last() {
        let title = if node == trie.root() { "start".to_owned() } else { drawing.label(node) };
        drawing.branch(format!("{title}:"), node, true, "  ");
        text += &format!("\n{}\n", std::mem::take(&mut drawing.lines).join("\n"));
    }
    text + "\n" + &summary(trie)
}

/// A token's text, safe for a terminal, and its id.
pub fn token_label(token: u32, tokenizer: &Tokenizer) -> String {
    let mut text = String::new();
    for chunk in tokenizer.bytes(token).unwrap_or_default().utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\'' => text.push(character),
                '`' => text.push_str("\\`"),
                _ => text.extend(character.escape_debug()),
            }
        }
        text += &chunk.invalid().escape_ascii().to_string();
    }
    format!("`{text}` {token}")
}

struct Drawing<'a> {
    trie: &'a Trie,
    tokenizer: &'a Tokenizer,
    /// The number of edges into each node.
    ways_in: Vec<u8>,
    /// The shared continuations that some drawn line points to.
    undrawn: BTreeSet<NodeId>,
    /// Of the continuation being drawn.
    lines: Vec<String>,
}

impl Drawing<'_> {
    /// Goes on with `line` through the forced tokens from `node`, then draws the fork after them, if there is one.
    fn branch(&mut self, mut line: String, mut node: NodeId, begins_continuation: bool, indent: &str) {
        let first = node;
        let is_drawn_here = |node: NodeId| self.ways_in[node.index()] <= 1 || (begins_continuation && node == first);
        while let (&[Edge { token, to }], true) = (self.trie.edges(node), is_drawn_here(node)) {
            line += if node == first { "  forced " } else { "  " };
            line += &token_label(token, self.tokenizer);
            node = to;
        }
        let edges = self.trie.edges(node);
        if edges.is_empty() {
            self.lines.push(line + "  → end");
        } else if is_drawn_here(node) {
            self.lines.push(format!("{line}  fork of {}", edges.len()));
            self.fork(edges, indent);
        } else {
            self.lines.push(format!("{line}  → {}", self.label(node)));
            self.undrawn.insert(node);
        }
    }

    fn fork(&mut self, edges: &[Edge], indent: &str) {
        for (index, edge) in edges.iter().enumerate() {
            let left = edges.len() - index;
            if index == MAX_BRANCHES || self.lines.len() >= MAX_LINES {
                return self.lines.push(format!("{indent}└─ … {left} more"));
            }
            let (joint, rail) = if left == 1 { ("└─", "   ") } else { ("├─", "│  ") };
            let line = format!("{indent}{joint} {}", token_label(edge.token, self.tokenizer));
            self.branch(line, edge.to, false, &format!("{indent}{rail}"));
        }
    }

    /// Nodes are numbered from the root down.
    fn label(&self, node: NodeId) -> String {
        format!("node {}", self.trie.root().index() - node.index())
    }
}

fn summary(trie: &Trie) -> String {
    let at_least = if trie.answer_count() == u64::MAX { "at least " } else { "" };
    let (round_trip, masks) = (trie.round_trip(), trie.fork_masks().len());
    [
        format!("answers:     {at_least}{}, the longest of {} tokens", trie.answer_count(), trie.longest()),
        format!(
            "round trip:  passed for all {} pieces and {} whole answers",
            round_trip.pieces, round_trip.whole_answers
        ),
        format!("nodes:       {}, of which {} are forks", trie.node_count(), trie.fork_count()),
        format!("mask memory: {} bytes in {masks} distinct masks\n", trie.mask_bytes()),
    ]
    .join("\n")
}
