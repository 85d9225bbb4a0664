//! Walks through a constraint's masks with no model: along a given text, or at random.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Compiled, Cursor, NodeId, StartError, Trie};
use crate::backend::Bitmask;
use crate::model::Tokenizer;

/// A random walk that is still going after this many choices is given up.
const MAX_RANDOM_CHOICES: usize = 10_000;

/// At the start of an answer.
#[derive(Clone)]
pub struct Walker<'a> {
    place: Place<'a>,
    tokenizer: &'a Tokenizer,
}

#[derive(Clone)]
enum Place<'a> {
    Trie(&'a Trie, NodeId),
    Grammar(Box<Cursor>),
}

#[derive(Clone, Debug, Default)]
pub struct Walk {
    /// Forced and chosen, without a stop token.
    pub tokens: Vec<u32>,
    pub choices: Vec<Choice>,
    /// Whether it reached the end of an answer.
    pub is_complete: bool,
    /// The work after the last choice.
    pub closing_time: Duration,
}

/// A step that needed a mask.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    /// The number of tokens before it.
    pub at: usize,
    pub allowed: usize,
    /// The share of the model's tokens that are allowed.
    pub share: f64,
    /// All the work between the choice before and this one: taking that token, forcing others, and the mask.
    pub time: Duration,
}

impl<'a> Walker<'a> {
    pub fn new(compiled: &'a Compiled, ticket: &str, tokenizer: &'a Tokenizer) -> Result<Self, StartError> {
        let place = match compiled {
            Compiled::Trie(trie) => Place::Trie(trie, trie.root()),
            Compiled::Grammar(grammar) => Place::Grammar(Box::new(grammar.start(ticket, &[])?)),
        };
        Ok(Self { place, tokenizer })
    }

    /// Goes as far as the masks let `text` through. The walk is complete only if the text is a whole answer.
    pub fn follow(self, text: &str) -> Result<Walk> {
        let (tokenizer, text) = (self.tokenizer, text.as_bytes());
        let length = |token: u32| tokenizer.bytes(token).map_or(0, <[u8]>::len);
        let own_tokens = tokenizer.encode(str::from_utf8(text)?).unwrap_or_default();
        let starts = own_tokens.iter().scan(0, |end, &token| Some(std::mem::replace(end, *end + length(token))));
        let own_token_at: HashMap<usize, u32> = starts.zip(own_tokens.iter().copied()).collect();
        let (mut seen, mut rest) = (0, text);
        let mut walk = self.walk(|mask, tokens| {
            rest = rest.strip_prefix(&tokenizer.decode(&tokens[seen..])[..])?;
            seen = tokens.len();
            let stops = tokenizer.stop_ids();
            if rest.is_empty() {
                return stops.iter().copied().find(|&stop| mask.allows(stop));
            }
            let fits = |&token: &u32| {
                mask.allows(token)
                    && tokenizer.bytes(token).is_some_and(|bytes| rest.starts_with(bytes))
                    && !stops.contains(&token)
            };
            let own = own_token_at.get(&(text.len() - rest.len())).copied().filter(fits);
            own.or_else(|| mask.ids().filter(fits).max_by_key(|&token| length(token)))
        })?;
        walk.is_complete &= tokenizer.decode(&walk.tokens) == text;
        Ok(walk)
    }

    /// Chooses at random. Among 150,000 tokens a closing quote would hardly ever come up, so one choice in four is
    /// made among those that close something.
    pub fn wander(self, seed: u64) -> Result<Walk> {
        let tokenizer = self.tokenizer;
        let mut closers = tokenizer.stop_ids().to_vec();
        for closer in ["\"", "\":", "]", "}", ")", ",", "\n"] {
            closers.extend(tokenizer.encode(closer)?);
        }
        let (mut rng, mut choices) = (fastrand::Rng::with_seed(seed), 0..MAX_RANDOM_CHOICES);
        self.walk(|mask, _| {
            choices.next()?;
            let closing: Vec<u32> = closers.iter().copied().filter(|&token| mask.allows(token)).collect();
            rng.choice(closing).filter(|_| rng.u8(..4) == 0).or_else(|| mask.ids().nth(rng.usize(..mask.count())))
        })
    }

    /// `choose` gets the mask and the tokens so far, and gives an allowed token, or none to end the walk there.
    pub fn walk(mut self, mut choose: impl FnMut(&Bitmask, &[u32]) -> Option<u32>) -> Result<Walk> {
        let (mut walk, mut began) = (Walk::default(), Instant::now());
        while let Some(mask) = self.place.next_choice(&mut walk.tokens)? {
            let (time, allowed) = (began.elapsed(), mask.count());
            let share = allowed as f64 / mask.width() as f64;
            walk.choices.push(Choice { at: walk.tokens.len(), allowed, share, time });
            let Some(token) = choose(&mask, &walk.tokens) else { return Ok(walk) };
            began = Instant::now();
            if self.tokenizer.stop_ids().contains(&token) {
                break;
            }
            walk.tokens.push(token);
            match &mut self.place {
                Place::Trie(trie, node) => *node = trie.next(*node, token).expect("the chosen token is allowed"),
                Place::Grammar(cursor) => cursor.consume(token)?,
            }
        }
        Ok(Walk { is_complete: true, closing_time: began.elapsed(), ..walk })
    }
}

impl Place<'_> {
    /// Adds the forced tokens, and gives the mask after them unless the answer is then complete.
    fn next_choice(&mut self, tokens: &mut Vec<u32>) -> Result<Option<Bitmask>> {
        match self {
            Place::Trie(trie, node) => {
                while let [forced] = trie.edges(*node) {
                    tokens.push(forced.token);
                    *node = forced.to;
                }
                Ok(trie.mask_at(*node).map(|index| trie.fork_masks()[index].clone()))
            }
            Place::Grammar(cursor) => {
                tokens.extend(cursor.take_forced()?);
                (!cursor.is_complete()).then(|| cursor.mask()).transpose()
            }
        }
    }
}
