//! How a question is put to the model, and what its options' probabilities come to.

use std::collections::HashSet;

use serde_json::{Value, json};

/// Past this, an option's label is a sentence, and its first words would decide for it.
const MAX_NAME_BYTES: usize = 64;

pub const ANSWER_KEY: &str = "answer";

pub struct Question {
    pub instructions: String,
    pub options: Vec<Offered>,
}

pub struct Offered {
    pub label: String,
    pub description: Option<String>,
}

impl Question {
    /// Its first option is yes.
    pub fn yes_or_no(instructions: String, yes: Option<String>, no: Option<String>) -> Self {
        let offered = |(label, description): (&str, _)| Offered { label: label.into(), description };
        Self { instructions, options: [("yes", yes), ("no", no)].map(offered).into() }
    }

    /// What the model writes for each option: its label, which a small model follows better than a number, if all
    /// are short and differ.
    pub fn names(&self) -> Vec<String> {
        let (labels, mut seen) = (self.options.iter().map(|option| &option.label), HashSet::new());
        if labels.clone().all(|label| (1..=MAX_NAME_BYTES).contains(&label.len()) && seen.insert(label)) {
            labels.cloned().collect()
        } else {
            (1..=self.options.len()).map(|number| number.to_string()).collect()
        }
    }

    /// What follows the lead.
    pub fn text(&self, names: &[String]) -> String {
        let line = |(name, Offered { label, description }): (&String, &Offered)| {
            let about = [Some(label).filter(|&label| label != name), description.as_ref()];
            let about: String = about.into_iter().flatten().map(|text| format!(": {text}")).collect();
            format!("\n{}{about}", json!({ANSWER_KEY: name}))
        };
        let options: String = names.iter().zip(&self.options).map(line).collect();
        format!(" {}\nReply with one of these:{options}", self.instructions)
    }
}

pub fn schema(names: &[String]) -> Value {
    json!({
        "type": "object",
        "properties": {ANSWER_KEY: {"enum": names}},
        "required": [ANSWER_KEY],
        "additionalProperties": false,
    })
}

/// One for each option, in order. The confidences say how peaked they are, not how often the answer is right.
pub struct Probabilities(pub Vec<f64>);

impl Probabilities {
    /// A tie goes to the first.
    pub fn best(&self) -> usize {
        (0..self.0.len()).fold(0, |best, next| if self.0[next] > self.0[best] { next } else { best })
    }

    /// The mean level, from 0.
    pub fn score(&self) -> f64 {
        self.mean_distance_from(0)
    }

    /// 0 when all are equal, 1 when one is certain.
    pub fn choice_confidence(&self) -> f64 {
        let count = self.0.len() as f64;
        if self.0.len() == 1 { 1.0 } else { ((count * self.0[self.best()] - 1.0) / (count - 1.0)).clamp(0.0, 1.0) }
    }

    /// 1 less their spread around the best level, as a share of the spread that equal ones have around the middle.
    pub fn score_confidence(&self) -> f64 {
        let count = self.0.len() as f64;
        let even_spread =
            (0..self.0.len()).map(|level| (level as f64 - (count - 1.0) / 2.0).abs()).sum::<f64>() / count;
        (1.0 - self.mean_distance_from(self.best()) / even_spread).max(0.0)
    }

    fn mean_distance_from(&self, level: usize) -> f64 {
        self.0.iter().enumerate().map(|(other, probability)| probability * other.abs_diff(level) as f64).sum()
    }
}
