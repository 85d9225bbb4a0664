//! What must be refused. Each case runs beside a control that differs only in the fault, and must be let through:
//! a guard that refuses everything fails too.

mod answers;
mod scores;
mod specimen;

use anyhow::Result;
use serde::Serialize;

use crate::backend::{Bitmask, Device};
use crate::constraint::Compiled;
use crate::task::{Gate, Prepared};
use specimen::Specimen;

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
    Grammar,
    Gate,
}

impl NegativeCase {
    pub fn passed(&self) -> bool {
        self.refusal.is_some() && self.control_accepted
    }
}

/// Every case is a fault put into one of the task's answers.
pub(super) fn run(prepared: &Prepared, vocabulary: usize, device: Device) -> Result<Vec<NegativeCase>> {
    let Prepared { task, tokenizer, compiled, .. } = prepared;
    let (gate, stop) = (Gate::new(&task.schema)?, tokenizer.stop_ids()[0]);
    let specimen = Specimen::of(prepared, &gate)?;

    // The answer's first choice, or its first token where a schema of constants has none.
    let mut first_mask = None;
    let forced = specimen.walker()?.walk(|mask, _| first_mask.replace(mask.clone()).and(None))?.tokens;
    let before = if first_mask.is_some() { &forced[..] } else { &[] };
    let allowed = first_mask.unwrap_or_else(|| Bitmask::new(vocabulary, [forced[0]]));

    let mut cases = scores::cases(&device, &allowed, stop)?;
    let (guard, [forbidden, early_end], control_accepted) = match compiled {
        Compiled::Trie(trie) => {
            let forbidden = (0..).find(|id| !allowed.allows(*id) && !tokenizer.stop_ids().contains(id));
            let (forbidden, answer) =
                (forbidden.expect("a fork does not allow every id"), tokenizer.encode(&specimen.text)?);
            let walk = |parts: &[&[u32]]| trie.walk(&parts.concat()).err().map(|refusal| refusal.to_string());
            let refusals =
                [walk(&[before, &[forbidden], &answer[before.len() + 1..], &[stop]]), walk(&[before, &[stop]])];
            (Guard::Trie, refusals, walk(&[&answer, &[stop]]).is_none())
        }
        Compiled::Grammar(_) => {
            // No JSON holds a bare control character.
            let (start, rest) =
                specimen.text.split_at_checked(tokenizer.decode(before).len()).unwrap_or(("", &specimen.text));
            let refusal =
                |text: &str, why: &str| specimen.masks_accept(text).map(|accepted| (!accepted).then(|| why.into()));
            let refusals = [
                refusal(&format!("{start}\u{7}{rest}"), "the mask forbids a control character")?,
                refusal(start, "the mask forbids it before the answer is complete")?,
            ];
            (Guard::Grammar, refusals, specimen.masks_accept(&specimen.text)?)
        }
    };
    let tokens = [("a forbidden token", forbidden), ("end-of-sequence before the end", early_end)];
    cases.extend(tokens.map(|(name, refusal)| NegativeCase { name, guard, refusal, control_accepted }));
    cases.extend(answers::cases(task, &specimen, &gate, guard)?);
    Ok(cases)
}
