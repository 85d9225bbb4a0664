//! With no labels, the model's own opinions stand in for them, less its liking for each value.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::fit::{OnProgress, run_all, text_of};
use super::message::message_of;
use super::solve::most_probable;
use crate::constraint::Trie;
use crate::engine::Request;
use crate::engine::decode::{AnswerTree, Exact, ForcedTokens};
use crate::model::Checkpoint;
use crate::records::Ticket;
use crate::task::probabilities::Marginals;
use crate::task::{Classifier, Label};

/// Asks each field on its own, and gives a ticket the value whose log-probability is furthest above its mean.
pub fn guess_labels(
    Classifier { engine, prepared }: &mut Classifier,
    checkpoint: &Checkpoint,
    tickets: &[&Ticket],
    progress: OnProgress,
) -> Result<Vec<Label>> {
    let (mut labels, fields) = (vec![Label::new(); tickets.len()], &prepared.task.fields);
    for (index, field) in fields.chunks(1).enumerate() {
        let trie = Arc::new(Trie::build(field, &prepared.tokenizer, checkpoint.config.vocabulary)?);
        let tree = AnswerTree::new(&*engine.constraint(trie, ForcedTokens::TakeNoStep)?).ok();
        let too_many = || format!("{:?} has too many values to be fitted without labels; label some", field[0].name);
        let tree = Arc::new(tree.with_context(too_many)?);
        let marginals = Marginals::new(&tree, field, &prepared.tokenizer);

        let requests = tickets.iter().map(|ticket| {
            let prompt = prepared.frame.rest(&message_of(text_of(ticket)))?.tokens;
            let decoder = Box::new(Exact { tree: tree.clone(), max_tokens: None });
            Ok(Request { prefix: prepared.instructions.clone(), prompt, decoder })
        });
        let place = |at: usize| format!("line {}", tickets[at].line);
        let asking = |done| progress("asking the model", index * tickets.len() + done, fields.len() * tickets.len());
        let mut scores: Vec<Vec<f32>> = vec![Vec::new(); tickets.len()];
        run_all(engine, requests, &place, &asking, |at, answer| {
            let (_, values) = &marginals.of(field, &answer.answer_probabilities).0[0];
            scores[at] = values.iter().map(|value| value.probability.max(f64::MIN_POSITIVE).ln() as f32).collect();
            Ok(())
        })?;

        let mean_of = |value: usize| scores.iter().map(|scores| scores[value]).sum::<f32>() / tickets.len() as f32;
        let means: Vec<f32> = (0..field[0].values.len()).map(mean_of).collect();
        for (label, scores) in labels.iter_mut().zip(&scores) {
            let above_mean: Vec<f32> = scores.iter().zip(&means).map(|(score, mean)| score - mean).collect();
            label.push(Some(most_probable(&above_mean).0));
        }
    }
    Ok(labels)
}
