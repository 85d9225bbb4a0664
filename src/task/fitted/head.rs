//! A fitted head: its task, its model's fingerprint, and its numbers.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use half::f16;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::depths::Depths;
use super::fit::text_of;
use super::solve::Solution;
use crate::backend::{FittedWeights, LineShape, WIDTH_MULTIPLE};
use crate::model::{Checkpoint, ProbePlan};
use crate::records::{Ticket, printable, text_hash};
use crate::task::{Prepared, Task};

/// The matrix has a row for each value of each field, and a last one that scores minus the features' length. Every
/// field's mask allows that row too, which brings the length back with the scores. It cannot win, because a field's
/// scores sum to zero.
pub struct Head {
    /// With no examples or tests.
    pub task: Task,
    pub(super) about: About,
    /// `[blocks, hidden]`
    pub(super) means: Vec<f32>,
    /// `[blocks, hidden]`
    pub(super) scales: Vec<f32>,
    /// `[fields, columns - 1, field width]`, with zeros where a field has fewer.
    pub(super) examples: Vec<f16>,
    /// `[rows, columns]`
    pub(super) matrix: Vec<f32>,
    /// `[rows]`
    pub(super) bias: Vec<f32>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct About {
    pub model: String,
    pub fingerprint: String,
    pub depths: Depths,
    pub hidden: usize,
    pub columns: usize,
    /// `None` for a head fitted without labels, which has nothing to calibrate a confidence on.
    pub usual_length: Option<f64>,
    pub text_hashes: BTreeSet<String>,
}

impl Head {
    pub(super) fn new(
        prepared: &Prepared,
        checkpoint: &Checkpoint,
        depths: Depths,
        solution: &Solution,
        tickets: &[&Ticket],
        has_labels: bool,
    ) -> Result<Self> {
        let most_examples = solution.fields.iter().map(|field| field.weights.nrows()).max().unwrap_or(0);
        let columns = (most_examples + 1).next_multiple_of(WIDTH_MULTIPLE);
        let mut head = Self {
            task: Task { examples: vec![], tests: vec![], ..prepared.task.clone() },
            about: About {
                model: checkpoint.name.clone(),
                fingerprint: fingerprint(prepared, checkpoint)?,
                depths,
                hidden: checkpoint.config.hidden,
                columns,
                usual_length: has_labels.then_some(solution.usual_length),
                text_hashes: tickets.iter().map(|ticket| text_hash(text_of(ticket))).collect(),
            },
            means: solution.standard.means.clone(),
            scales: solution.standard.scales.clone(),
            examples: Vec::new(),
            matrix: Vec::new(),
            bias: Vec::new(),
        };
        let field_length = (columns - 1) * head.shape().field_width();
        for (index, field) in solution.fields.iter().enumerate() {
            head.examples.extend(&field.examples);
            head.examples.resize((index + 1) * field_length, f16::ZERO);
            for (weights, &bias) in field.weights.col_iter().zip(&field.calibration.bias) {
                head.bias.push(bias);
                head.matrix.extend(weights.iter().map(|weight| field.calibration.sharpness * weight));
                head.matrix.resize(head.bias.len() * columns, 0.0);
            }
        }
        head.bias.push(0.0);
        head.matrix.extend(std::iter::repeat_n(0.0, columns - 1).chain([-1.0]));
        Ok(head)
    }

    /// The hashes of the texts that it was fitted on.
    pub fn text_hashes(&self) -> &BTreeSet<String> {
        &self.about.text_hashes
    }

    /// The name or path of the model that it was fitted with.
    pub fn model(&self) -> &str {
        &self.about.model
    }

    /// The layers that its pass runs.
    pub fn depth(&self) -> usize {
        self.about.depths.deepest()
    }

    pub(super) fn shape(&self) -> LineShape {
        LineShape {
            levels: self.about.depths.levels().len(),
            fields: self.task.fields.len(),
            hidden: self.about.hidden,
        }
    }

    pub(super) fn check_model(&self, prepared: &Prepared, checkpoint: &Checkpoint) -> Result<()> {
        let (found, config) = (fingerprint(prepared, checkpoint)?, &checkpoint.config);
        let fits = self.about.hidden == config.hidden && (1..=config.layers).contains(&self.depth());
        ensure!(
            fits && found == self.about.fingerprint,
            "the head was fitted with the model {} (fingerprint {:.12}), but this is {} ({found:.12}); give that \
             --model, or fit again",
            printable(&self.about.model),
            printable(&self.about.fingerprint),
            checkpoint.name
        );
        Ok(())
    }

    /// The numbers as a device takes them.
    pub(super) fn into_plan(self) -> ProbePlan {
        let (shape, levels) = (self.shape(), self.about.depths.levels());
        let used = self.about.depths.used(&levels, &shape);
        let weights = FittedWeights {
            shape,
            columns: self.about.columns,
            rows: self.bias.len(),
            scales: used.iter().zip(self.scales.iter().cycle()).map(|(&used, scale)| f32::from(used) * scale).collect(),
            shifts: self.means.iter().zip(&self.scales).map(|(mean, scale)| mean * scale).collect(),
            examples: self.examples.into_iter().map(f16::to_f32).collect(),
            matrix: self.matrix,
            bias: self.bias,
        };
        ProbePlan { depths: levels, shape, head: Some(weights) }
    }
}

/// Covers what features depend on: the weights, the settings, and the tokens that template and tokenizer make.
pub fn fingerprint(prepared: &Prepared, checkpoint: &Checkpoint) -> Result<String> {
    let config = checkpoint.outer_settings()?;
    let tokens = [prepared.frame.prefix(), &prepared.frame.rest("A ticket.")?.tokens].concat();
    Ok(hex::encode(Sha256::digest(json!([checkpoint.weights_sha256()?, config, tokens]).to_string())))
}
