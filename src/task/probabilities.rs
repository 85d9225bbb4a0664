//! From the probabilities of tokens to those of each field's values.

use std::collections::HashMap;

use serde_json::Value;

use crate::constraint::{Field, answer_text};
use crate::engine::decode::{Answer, AnswerTree};
use crate::model::Tokenizer;
use crate::records::{PathProbability, PerField, Probability};

/// Finds the index of each field's value in an answer.
struct Choices<'a>(Vec<(&'a str, HashMap<String, usize>)>);

impl<'a> Choices<'a> {
    fn new(fields: &'a [Field]) -> Self {
        let by_text = |field: &Field| field.values.iter().map(Value::to_string).zip(0..).collect();
        Self(fields.iter().map(|field| (field.name.as_str(), by_text(field))).collect())
    }

    fn of(&self, answer: &Value) -> Vec<usize> {
        self.0.iter().map(|(name, indices)| indices[&answer[name].to_string()]).collect()
    }
}

/// Sums the probabilities of whole answers by each field's value.
pub(super) struct Marginals {
    /// For each of the tree's answers, each field's value.
    choices: Vec<Vec<usize>>,
}

impl Marginals {
    pub fn new(tree: &AnswerTree, fields: &[Field], tokenizer: &Tokenizer) -> Self {
        let choices = Choices::new(fields);
        let parse = |tokens| serde_json::from_slice(&tokenizer.decode(tokens)).expect("the trie spells only JSON");
        Self { choices: tree.answers().map(|tokens| choices.of(&parse(tokens))).collect() }
    }

    pub fn of(&self, fields: &[Field], answer_probabilities: &[f64]) -> PerField<Vec<Probability>> {
        let marginal = |(index, field): (usize, &Field)| {
            let unseen = |value: &Value| Probability { value: value.clone(), probability: 0.0 };
            let mut values: Vec<_> = field.values.iter().map(unseen).collect();
            for (choice, probability) in self.choices.iter().zip(answer_probabilities) {
                values[choice[index]].probability += probability;
            }
            (field.name.clone(), values)
        };
        fields.iter().enumerate().map(marginal).collect()
    }
}

/// The position and token at which a value's answer leaves a path; `None` for the value on the path.
type Exit = Option<(usize, u32)>;

/// What a greedy path saw of each field. Values that leave the path by the same token share one entry, since the
/// path never went where they part.
pub(super) fn seen_on_path(
    fields: &[Field],
    tokenizer: &Tokenizer,
    output: &Value,
    answer: &Answer,
) -> PerField<Vec<PathProbability>> {
    let chosen = Choices::new(fields).of(output);
    let probability_at = |at: usize, token: u32| {
        let fork = answer.forks.iter().find(|fork| fork.at == at).expect("answers part only at forks");
        fork.allowed.iter().find(|allowed| allowed.0 == token).expect("the trie holds every answer").1
    };
    let seen = |(index, field): (usize, &Field)| {
        let mut exits: Vec<(Exit, Vec<Value>)> = Vec::new();
        for (value_index, value) in field.values.iter().enumerate() {
            let mut choice = chosen.clone();
            choice[index] = value_index;
            let tokens = tokenizer.encode(&answer_text(fields, &choice)).expect("the trie has encoded this answer");
            let exit = tokens.into_iter().enumerate().find(|&(at, token)| token != answer.tokens[at]);
            match exits.iter_mut().find(|(known, _)| *known == exit) {
                Some((_, values)) => values.push(value.clone()),
                None => exits.push((exit, vec![value.clone()])),
            }
        }
        let own_forks: Vec<usize> = (answer.forks.iter().map(|fork| fork.at))
            .filter(|&at| exits.iter().any(|(exit, _)| exit.is_some_and(|exit| exit.0 == at)))
            .collect();
        let entries = exits.into_iter().map(|(exit, values)| {
            let passed = own_forks.iter().filter(|&&at| exit.is_none_or(|exit| at < exit.0));
            let steps = passed.map(|&at| (at, answer.tokens[at])).chain(exit);
            PathProbability::new(values, steps.map(|(at, token)| probability_at(at, token)).product())
        });
        (field.name.clone(), entries.collect())
    };
    fields.iter().enumerate().map(seen).collect()
}
