//! What a run found. It is saved as `summary.json`, and the terminal and the report show the same table of it.

use std::collections::BTreeMap;

use clap::ValueEnum;
use serde::Serialize;

use super::{Manifest, NegativeCase, name_of};
use crate::eval::statistics::percentiles;
use crate::eval::{Calibration, Scores, Share};
use crate::model::Tokenizer;
use crate::records::ResultRow;
use crate::task::{Classified, Decode};

#[derive(Serialize)]
pub struct Findings {
    pub manifest: Manifest,
    pub modes: Vec<ModeFindings>,
    /// Why a mode is missing.
    pub notes: Vec<String>,
    pub forks: ForkCounts,
    pub negative_cases: Vec<NegativeCase>,
}

/// One mode on the test tickets.
#[derive(Serialize)]
pub struct ModeFindings {
    pub mode: String,
    pub about: String,
    pub scores: Scores,
    pub development_exact: Option<Share>,
    /// `None` on a device that keeps no time.
    pub timing: Option<Timing>,
    /// The passes over the weights that a ticket had rows in, on average.
    pub passes: f64,
    /// The tokens of an answer, on average.
    pub tokens: f64,
    /// For a mode that gives confidences.
    pub calibration: Option<Calibration>,
    /// In the tickets' order, as the scores' rows are.
    #[serde(skip)]
    pub rows: Vec<ResultRow>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Timing {
    /// The wall time of all test tickets in shared passes, over their number: a throughput, and nobody's wait.
    pub bulk_ms: f64,
    /// What a ticket waited in that run.
    pub in_batch: Spread,
    /// What a ticket waits with the device to itself.
    pub alone: Spread,
}

#[derive(Clone, Copy, Serialize)]
pub struct Spread {
    pub tickets: usize,
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub max_ms: f64,
}

/// How often the mask overruled the model, along the `greedy` answers to the test tickets.
#[derive(Serialize)]
pub struct ForkCounts {
    pub total: usize,
    /// Forks where the best token of the whole vocabulary was not the one taken.
    pub changed: usize,
    /// What the model wanted at those forks, commonest first.
    pub wanted: Vec<(String, usize)>,
}

/// A line of the table, with a cell for each mode.
#[derive(Serialize)]
pub struct Measure {
    pub name: String,
    /// A field, which is listed under `exact`.
    pub is_field: bool,
    pub cells: Vec<String>,
    /// The 95% intervals, where the cells are shares.
    pub intervals: Vec<Option<[f64; 2]>>,
}

impl Findings {
    pub fn table(&self) -> Vec<Measure> {
        let mut table = vec![
            self.shares("valid JSON", |scores| scores.rates.json_valid),
            self.shares("valid against the schema", |scores| scores.rates.schema_valid),
            self.shares("finished", |scores| scores.rates.completed),
            self.shares("exact", |scores| scores.rates.exact),
        ];
        for (index, (name, _)) in self.modes[0].scores.rates.fields.0.iter().enumerate() {
            table.push(Measure { is_field: true, ..self.shares(name, |scores| scores.rates.fields.0[index].1) });
        }
        let time = |ms: f64| if ms < 10.0 { format!("{ms:.2} ms") } else { format!("{ms:.0} ms") };
        let figures = [
            self.figures("tokens an answer", |mode| Some(format!("{:.1}", mode.tokens))),
            self.figures("passes a ticket", |mode| Some(format!("{:.1}", mode.passes))),
            self.figures("time a ticket, in bulk", |mode| Some(time(mode.timing?.bulk_ms))),
            self.figures("time a ticket, alone", |mode| Some(time(mode.timing?.alone.p50_ms))),
        ];
        table.extend(figures.into_iter().flatten());
        table
    }

    fn shares(&self, name: &str, share: impl Fn(&Scores) -> Share) -> Measure {
        let shares = self.modes.iter().map(|mode| share(&mode.scores));
        let (cells, intervals) = shares.map(|share| (share.to_string(), share.interval())).unzip();
        Measure { name: name.into(), is_field: false, cells, intervals }
    }

    fn figures(&self, name: &str, cell: impl Fn(&ModeFindings) -> Option<String>) -> Option<Measure> {
        let cells = self.modes.iter().map(cell).collect::<Option<_>>()?;
        Some(Measure { name: name.into(), is_field: false, cells, intervals: Vec::new() })
    }
}

impl ModeFindings {
    pub(super) fn new(
        mode: Decode,
        answers: Vec<Classified>,
        scores: Scores,
        development_exact: Option<Share>,
        timing: Option<Timing>,
    ) -> Self {
        let mean =
            |count: fn(&Classified) -> usize| answers.iter().map(count).sum::<usize>() as f64 / answers.len() as f64;
        let outcomes = answers.iter().zip(&scores.rows).map(|(answer, mark)| (answer.row.confidence, mark.exact));
        let help = mode.to_possible_value().and_then(|value| value.get_help().map(ToString::to_string));
        Self {
            mode: name_of(mode),
            about: help.unwrap_or_default(),
            calibration: Calibration::of(outcomes),
            scores,
            development_exact,
            timing,
            passes: mean(|classified| classified.answer.passes),
            tokens: mean(|classified| classified.answer.tokens.len()),
            rows: answers.into_iter().map(|answer| answer.row).collect(),
        }
    }
}

impl Spread {
    /// Of at least one duration.
    pub(super) fn of(durations_ms: Vec<f64>) -> Self {
        let tickets = durations_ms.len();
        let [p50_ms, p90_ms, max_ms] = percentiles(durations_ms, [50, 90, 100]);
        Self { tickets, p50_ms, p90_ms, max_ms }
    }
}

impl ForkCounts {
    pub(super) fn of(answers: &[Classified], tokenizer: &Tokenizer) -> Self {
        let (mut total, mut by_token) = (0, BTreeMap::<u32, usize>::new());
        for Classified { answer, .. } in answers {
            for (wanted, taken) in answer.forks.iter().filter_map(|fork| Some((fork.unmasked?, answer.tokens[fork.at])))
            {
                total += 1;
                if wanted != taken {
                    *by_token.entry(wanted).or_default() += 1;
                }
            }
        }
        let text = |token| String::from_utf8_lossy(&tokenizer.decode(&[token])).into_owned();
        let mut wanted: Vec<_> = by_token.into_iter().map(|(token, count)| (text(token), count)).collect();
        wanted.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        Self { total, changed: wanted.iter().map(|(_, count)| count).sum(), wanted }
    }
}
