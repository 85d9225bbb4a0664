//! The token trie: which tokens may come next, for every beginning of every answer.

use anyhow::{Context, Result, bail, ensure};

use super::graph::{Edge, Graph, NodeId};
use super::masks::Masks;
use super::pieces::Pieces;
use super::{Field, answer_text};
use crate::backend::Bitmask;
use crate::model::Tokenizer;

/// Whole answers are checked until there are this many, or this much text.
const CHECKED_ANSWERS: usize = 256;
const CHECKED_BYTES: usize = 1 << 20;

/// Its paths are exactly the tokenizer's own tokenisations of the answers. Equal continuations are shared, so its size
/// is the sum of the fields' sizes. A node with one edge is forced, one with several is a fork, and at the one node with
/// none the answer is complete.
pub struct Trie {
    graph: Graph,
    masks: Masks,
    stop_ids: Vec<u32>,
    longest: usize,
    answer_count: u64,
    round_trip: RoundTrip,
}

/// What was checked while a trie was built. Where a check fails there is no trie, but an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoundTrip {
    /// The pieces that all answers are made of. Each decodes back to its text.
    pub pieces: usize,
    /// Answers tokenised whole. Each decodes back to its text and is a path of the trie.
    pub whole_answers: usize,
}

impl Trie {
    /// `mask_width` is the number of rows of the model's head, which can exceed the tokenizer's length.
    pub fn build(fields: &[Field], tokenizer: &Tokenizer, mask_width: usize) -> Result<Trie> {
        let pieces = Pieces::new(fields, tokenizer)?;
        let stop_ids = tokenizer.stop_ids().to_vec();
        if let Some((token, _)) = pieces.steps.iter().find(|(token, _)| stop_ids.contains(token)) {
            bail!("an answer needs token {token}, which ends this model's replies; check `eos_token_id` in its files");
        }
        let graph = Graph::new(&pieces)?;
        let mut trie = Trie {
            masks: Masks::new(&graph, mask_width)?,
            stop_ids,
            longest: graph.fold_up(0, usize::max, |tokens| tokens + 1),
            answer_count: graph.fold_up(1, u64::saturating_add, |answers| answers),
            round_trip: RoundTrip { pieces: pieces.count, whole_answers: 0 },
            graph,
        };
        trie.round_trip.whole_answers = trie.check_whole_answers(fields, tokenizer)?;
        Ok(trie)
    }

    /// Catches a tokenizer whose words do not end where the pieces do. Returns how many answers it checked.
    fn check_whole_answers(&self, fields: &[Field], tokenizer: &Tokenizer) -> Result<usize> {
        let count = self.answer_count.min(CHECKED_ANSWERS as u64);
        let mut bytes = 0;
        for index in 0..count {
            // Counts through the answers, each field offset by the count so far: every field changes at once, and no
            // answer comes twice.
            let (mut rest, mut offset) = (index as usize, 0);
            let choice = fields.iter().map(|field| {
                offset += rest % field.values.len();
                rest /= field.values.len();
                offset % field.values.len()
            });
            let text = answer_text(fields, &choice.collect::<Vec<_>>());
            ensure!(
                self.accepts(&text, tokenizer)?,
                "this model's tokenizer joins words with the punctuation after them, so an answer cannot be tokenised \
                 in pieces; use a model with a tokenizer like that of Qwen, SmolLM2 or Llama 3"
            );
            bytes += text.len();
            if bytes > CHECKED_BYTES {
                return Ok(index as usize + 1);
            }
        }
        Ok(count as usize)
    }

    pub fn root(&self) -> NodeId {
        self.graph.root()
    }

    /// Every node, children before their parents.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = NodeId> + use<> {
        self.graph.nodes()
    }

    /// By rising token id. There are none where the answer is complete.
    pub fn edges(&self, node: NodeId) -> &[Edge] {
        self.graph.edges(node)
    }

    pub fn next(&self, node: NodeId, token: u32) -> Option<NodeId> {
        let edges = self.edges(node);
        edges.binary_search_by_key(&token, |edge| edge.token).ok().map(|index| edges[index].to)
    }

    /// An index into [`Self::masks`] wherever there is an edge. At a fork it indexes [`Self::fork_masks`] too.
    pub fn mask_at(&self, node: NodeId) -> Option<usize> {
        self.masks.index_at(node)
    }

    /// The distinct masks of the forks: all that a decoder needs if forced tokens take no step.
    pub fn fork_masks(&self) -> &[Bitmask] {
        self.masks.of_forks()
    }

    /// [`Self::fork_masks`], then a mask for each distinct forced token. They are made on the first call, and cost real
    /// memory where values are many different words (19 kB each with Qwen), so prefer the forks' alone.
    pub fn masks(&self) -> &[Bitmask] {
        self.masks.all()
    }

    /// Checks that `tokens` are one complete answer, with or without a stop token after it.
    pub fn walk(&self, tokens: &[u32]) -> Result<()> {
        let answer = match tokens {
            [answer @ .., last] if self.stop_ids.contains(last) => answer,
            _ => tokens,
        };
        let mut node = self.root();
        for (position, &token) in answer.iter().enumerate() {
            let allowed = self.edges(node).len();
            node = self.next(node, token).with_context(|| match allowed {
                0 => format!("token {token} at position {position} comes after the answer is complete"),
                _ if self.stop_ids.contains(&token) => early_stop(token, position),
                _ => {
                    format!("token {token} at position {position} is forbidden; the trie allows {allowed} others there")
                }
            })?;
        }
        match (self.edges(node), tokens.get(answer.len())) {
            ([], _) => Ok(()),
            (_, Some(&stop)) => bail!(early_stop(stop, answer.len())),
            (_, None) => bail!("the tokens end at position {} before the answer is complete", answer.len()),
        }
    }

    /// Whether `text` is an answer. A text that the tokenizer changes into one, say by composing an accent, is not.
    pub fn accepts(&self, text: &str, tokenizer: &Tokenizer) -> Result<bool> {
        let tokens = tokenizer.encode(text)?;
        Ok(tokenizer.decode(&tokens) == text.as_bytes() && self.walk(&tokens).is_ok())
    }

    /// The number of tokens in the longest answer, without a stop token.
    pub fn longest(&self) -> usize {
        self.longest
    }

    /// Saturates at `u64::MAX`.
    pub fn answer_count(&self) -> u64 {
        self.answer_count
    }

    pub fn node_count(&self) -> usize {
        self.nodes().len()
    }

    pub fn fork_count(&self) -> usize {
        self.nodes().filter(|&node| self.edges(node).len() > 1).count()
    }

    /// The memory of [`Self::fork_masks`].
    pub fn mask_bytes(&self) -> usize {
        self.masks.fork_bytes()
    }

    pub fn round_trip(&self) -> RoundTrip {
        self.round_trip
    }
}

fn early_stop(token: u32, position: usize) -> String {
    format!("stop token {token} at position {position} comes before the answer is complete")
}
