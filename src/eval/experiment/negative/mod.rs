//! What must be refused. Each case runs beside a control that differs only in the fault, and must be let through:
//! a guard that refuses everything fails too.

mod answers;
mod scores;

use anyhow::Result;
use serde::Serialize;

use crate::backend::{Bitmask, Device};
use crate::constraint::answer_text;
use crate::task::Prepared;

#[derive(Clone, Debug, Serialize)]
pub struct NegativeCase {
    pub name: &'static str,
    pub guard: Guard,
    /// The guard's reason; `None` if it let the case through.
    pub refusal: Option<String>,
    pub control_accepted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Guard {
    /// The masked argmax, on the device that answered the tickets.
    Device,
    Trie,
    Gate,
}

impl NegativeCase {
    pub fn passed(&self) -> bool {
        self.refusal.is_some() && self.control_accepted
    }
}

/// Every case is a fault put into the task's first answer.
pub(super) fn run(prepared: &Prepared, vocabulary: usize, device: Device) -> Result<Vec<NegativeCase>> {
    let Prepared { task, tokenizer, trie, .. } = prepared;
    let answer = tokenizer.encode(&answer_text(&task.fields, &vec![0; task.fields.len()]))?;
    let stop = tokenizer.stop_ids()[0];

    // The answer's first fork, or its first token where a schema of constants has none.
    let along = answer.iter().scan(trie.root(), |node, &token| Some(std::mem::replace(node, trie.next(*node, token)?)));
    let (at, node) = along.enumerate().find(|&(_, node)| trie.edges(node).len() > 1).unwrap_or((0, trie.root()));
    let allowed = Bitmask::new(vocabulary, trie.edges(node).iter().map(|edge| edge.token));
    let forbidden = (0..).find(|id| !allowed.allows(*id) && !tokenizer.stop_ids().contains(id));
    let forbidden = forbidden.expect("a fork does not allow every id");

    let mut cases = scores::cases(&device, &allowed, stop)?;
    let walk = |parts: &[&[u32]]| trie.walk(&parts.concat()).err().map(|refusal| refusal.to_string());
    let control_accepted = walk(&[&answer, &[stop]]).is_none();
    let tokens = [
        ("a forbidden token", walk(&[&answer[..at], &[forbidden], &answer[at + 1..], &[stop]])),
        ("end-of-sequence before the end", walk(&[&answer[..at], &[stop]])),
    ];
    cases.extend(tokens.map(|(name, refusal)| NegativeCase { name, guard: Guard::Trie, refusal, control_accepted }));
    cases.extend(answers::cases(prepared)?);
    Ok(cases)
}
