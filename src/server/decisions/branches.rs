//! Hangs every question from the end of the input, as a branch that sees the input and itself alone. On the end of
//! each branch hangs the tree of its options, which is scored as `exact` scores a ticket's.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::question::ANSWER_KEY;
use crate::backend::{Fault, Pick};
use crate::engine::decode::{Answer, AnswerTree, Constraint, Decoder, Exact, Finish, MAX_TREE_ROWS, Next};
use crate::engine::{Question, Step, TreeRow};
use crate::model::Tokenizer;

/// One question's options.
pub struct Branch {
    exact: Exact,
    /// The option that each of the tree's answers stands for.
    options: Vec<usize>,
    /// How many of a step's picks are its own.
    forks: usize,
    /// Keeps the masks on the device.
    _constraint: Arc<Constraint>,
}

/// Leaves every question's probabilities, end to end, in [`Answer::answer_probabilities`].
#[derive(Default)]
pub struct Branches {
    /// One, unless the questions are too many for one tree. Each starts from the same computed input.
    steps: VecDeque<(Step, Vec<Branch>)>,
    asked: Vec<Branch>,
}

impl Branch {
    pub fn new(constraint: Arc<Constraint>, names: &[String], tokenizer: &Tokenizer) -> Result<Self> {
        let Ok(tree) = AnswerTree::new(&constraint) else { bail!("a question has too many or too long options") };
        let texts = names.iter().map(|name| json!({ANSWER_KEY: name}).to_string().into_bytes());
        let by_text: HashMap<Vec<u8>, usize> = texts.zip(0..).collect();
        let options = tree.answers().map(|tokens| by_text[&tokenizer.decode(tokens)]).collect();
        Ok(Self { exact: Exact { tree: Arc::new(tree), max_tokens: None }, options, forks: 0, _constraint: constraint })
    }
}

impl Branches {
    /// `question` ends where the assistant's answer starts.
    pub fn add(&mut self, question: &[u32], mut branch: Branch) -> Result<()> {
        let Ok(Next::Step(options)) = branch.exact.advance(&[], &mut Answer::default(), 0) else {
            unreachable!("two options part at a fork, which takes a step")
        };
        let rows = question.len() + options.tree.len();
        ensure!(
            rows <= MAX_TREE_ROWS,
            "a question with its options has {rows} tokens, and the limit is {MAX_TREE_ROWS}; shorten it"
        );
        if self.steps.back().is_none_or(|(step, _)| step.tree.len() + rows > MAX_TREE_ROWS) {
            self.steps.push_back(Default::default());
        }
        let (step, branches) = self.steps.back_mut().expect("there is a step with room");

        let (options_start, subtree_end) = (step.tree.len() + question.len(), step.tree.len() + rows);
        step.tree.extend(question.iter().enumerate().map(|(depth, &token)| TreeRow { token, depth, subtree_end }));
        step.tree.extend(options.tree.iter().map(|row| TreeRow {
            token: row.token,
            depth: question.len() + row.depth,
            subtree_end: options_start + row.subtree_end,
        }));
        branch.forks = options.questions.len();
        step.questions
            .extend(options.questions.into_iter().map(|fork| Question { after: options_start + fork.after, ..fork }));
        branches.push(branch);
        Ok(())
    }
}

impl Decoder for Branches {
    fn reserve(&mut self, room: usize) -> Result<usize, usize> {
        let most = |size: fn(&Step) -> usize| self.steps.iter().map(|(step, _)| size(step)).max().unwrap_or(1);
        if most(Step::tree_depth) <= room { Ok(most(Step::rows)) } else { Err(most(Step::tree_depth)) }
    }

    fn advance(&mut self, mut picks: &[Pick], answer: &mut Answer, _: usize) -> Result<Next, Fault> {
        for mut branch in self.asked.drain(..) {
            let (own, mut scored) =
                (picks.split_off(..branch.forks).expect("every fork has a pick"), Answer::default());
            branch.exact.advance(own, &mut scored, 0)?;
            let mut probabilities = vec![0.0; branch.options.len()];
            branch.options.iter().zip(scored.answer_probabilities).for_each(|(&option, p)| probabilities[option] = p);
            answer.answer_probabilities.extend(probabilities);
        }
        let Some((step, branches)) = self.steps.pop_front() else { return Ok(Next::Done(Finish::Stop)) };
        self.asked = branches;
        Ok(Next::Step(step))
    }
}
