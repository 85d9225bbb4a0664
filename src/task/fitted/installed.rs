//! A head on the device, and what its picks mean.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::branches::Branches;
use super::calibration::confidence;
use super::head::Head;
use crate::backend::Bitmask;
use crate::constraint::Field;
use crate::engine::decode::{Answer, Finish, softmax};
use crate::engine::{Mask, Request};
use crate::model::Checkpoint;
use crate::records::{Probability, ResultRow};
use crate::task::{Classifier, Prepared};

pub struct Installed {
    branches: Branches,
    fields: Vec<Field>,
    /// For each field: its own rows of the head, and the last row, which gives the features' length.
    masks: Vec<Mask>,
    first_rows: Vec<u32>,
    usual_length: Option<f64>,
}

impl Classifier {
    /// Lets `--decode fitted` answer with a head that was fitted for this task and model.
    pub fn use_head(&mut self, checkpoint: &Checkpoint, head: Head) -> Result<()> {
        let task = &self.prepared.task;
        ensure!(
            head.task.fields == task.fields && head.task.prompt == task.prompt,
            "the head was fitted for another schema or prompt than the task's; leave the task out, or fit again"
        );
        head.check_model(&self.prepared, checkpoint)?;
        self.prepared.task.shorten_to = task.shorten_to.or(head.task.shorten_to);
        self.install(head)
    }

    pub(super) fn install(&mut self, head: Head) -> Result<()> {
        self.prepared.head = None;
        let (rows, usual_length) = (head.bias.len(), head.about.usual_length);
        self.engine.set_probe(&head.into_plan())?;
        let (mut masks, mut first_rows, mut first) = (Vec::new(), Vec::new(), 0);
        for field in &self.prepared.task.fields {
            let end = first + field.values.len() as u32;
            masks.push(self.engine.mask(&Bitmask::new(rows, (first..end).chain([rows as u32 - 1])))?);
            first_rows.push(first);
            first = end;
        }
        let (branches, fields) = (Branches::new(&self.prepared)?, self.prepared.task.fields.clone());
        self.prepared.head = Some(Arc::new(Installed { branches, fields, masks, first_rows, usual_length }));
        Ok(())
    }
}

impl Installed {
    pub fn is_calibrated(&self) -> bool {
        self.usual_length.is_some()
    }

    pub fn request(&self, prepared: &Prepared, text: &str) -> Result<Request> {
        self.branches.request(prepared, text, &self.masks)
    }

    /// Each field's value.
    fn choice(&self, answer: &Answer) -> impl Iterator<Item = usize> {
        answer.values.iter().zip(&self.first_rows).map(|((row, _), first)| (row - first) as usize)
    }

    /// Each field's name and picked value.
    pub fn values(&self, answer: &Answer) -> Result<Vec<(String, Value)>, Finish> {
        let value = |(field, value): (&Field, usize)| Some((field.name.clone(), field.values.get(value)?.clone()));
        let values = self.fields.iter().zip(self.choice(answer)).map(value).collect::<Option<_>>();
        values.ok_or_else(|| Finish::Error("numeric fault: the head picked no value; fit it again".into()))
    }

    /// Writes the picked values as the tokens of their answer, so that they pass the same gate as any other's.
    pub fn spell(&self, prepared: &Prepared, answer: &mut Answer, max_tokens: Option<usize>) {
        let text = match self.values(answer) {
            _ if answer.finish != Finish::Stop => return,
            Ok(values) => Value::Object(values.into_iter().collect()).to_string(),
            Err(fault) => return answer.finish = fault,
        };
        answer.tokens = prepared.tokenizer.encode(&text).expect("the trie has its tokens");
        if let Some(most) = max_tokens.filter(|&most| answer.tokens.len() > most) {
            answer.tokens.truncate(most);
            answer.finish = Finish::Length;
        }
    }

    pub fn add_probabilities(&self, prepared: &Prepared, answer: &Answer, row: &mut ResultRow) {
        let Some(usual_length) = self.usual_length else { return };
        let scores = answer.values.iter().map(|(_, scores)| scores.split_last().expect("a mask allows the last row"));
        let (lengths, fields): (Vec<f64>, Vec<_>) = scores.map(|(last, own)| (-f64::from(*last), softmax(own))).unzip();
        let length = lengths.iter().sum::<f64>() / lengths.len() as f64;
        let chosen = self.choice(answer).zip(&fields).map(|(value, probabilities)| probabilities[value]);
        row.confidence = Some(confidence(chosen, length, usual_length));

        let named = prepared.task.fields.iter().zip(fields).map(|(field, probabilities)| {
            let values = field.values.iter().cloned().zip(probabilities);
            (field.name.clone(), values.map(|(value, probability)| Probability { value, probability }).collect())
        });
        row.probabilities = Some(named.collect());
    }
}
