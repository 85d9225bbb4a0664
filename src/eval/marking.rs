//! Pairs each labelled ticket with its result, and marks the answer.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::Value;

use super::score::{Counts, Scores};
use super::scored_fields::ScoredFields;
use crate::records::{Action, FinishReason, Problem, Reply, SavedResult, Ticket, parse_strict, text_hash};
use crate::task::{Gate, Label, Labels, Task};

/// The labelled tickets of a task, checked once and ready to score any number of runs.
pub struct AnswerKey<'a> {
    gate: Gate,
    scored: ScoredFields,
    entries: Vec<Entry<'a>>,
    left_out: HashSet<&'a Value>,
}

struct Entry<'a> {
    ticket: &'a Ticket,
    label: Label,
    /// `None` where the labels come without their texts.
    text_hash: Option<String>,
}

/// How one labelled ticket was answered.
#[derive(Clone, Debug, Serialize)]
pub struct Mark {
    pub id: Value,
    /// A valid, finished answer with every labelled field right.
    pub exact: bool,
    /// The labelled fields that earned no credit.
    pub wrong: Vec<String>,
    pub problem: Option<Problem>,
    pub action: Action,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip)]
    pub family: Option<String>,
    #[serde(skip)]
    pub finish: FinishReason,
    #[serde(skip)]
    pub json_valid: bool,
    #[serde(skip)]
    pub schema_valid: bool,
    /// In the order of [`Scores::fields`]; `None` where the label is blank.
    #[serde(skip)]
    pub fields: Vec<Option<FieldMark>>,
}

/// Values are places among the field's values.
#[derive(Clone, Copy, Debug)]
pub struct FieldMark {
    pub label: usize,
    /// From a valid, finished answer only.
    pub answer: Option<usize>,
    /// Whether the text, valid and finished or not, parses and holds the right value.
    pub right_in_text: bool,
}

impl FieldMark {
    pub fn credited(self) -> bool {
        self.answer == Some(self.label)
    }
}

impl<'a> AnswerKey<'a> {
    pub fn new(task: &Task, tickets: &'a [Ticket]) -> Result<AnswerKey<'a>> {
        let gate = Gate::new(&task.schema)?;
        let (scored, labels) = ScoredFields::new(task, &gate, tickets)?;
        let mut entries = Vec::new();
        for (ticket, label) in tickets.iter().zip(labels) {
            if let Some(label) = label {
                entries.push(Entry { ticket, label, text_hash: ticket.text.as_deref().ok().map(text_hash) });
            }
        }
        ensure!(!entries.is_empty(), "no ticket has a label; add \"label\": {{field: value}} to each row");
        by_id(tickets, |ticket| (&ticket.id, ticket.line))?;
        Ok(AnswerKey { gate, scored, entries, left_out: HashSet::new() })
    }

    /// Leaves out the tickets with these text hashes, such as those that a head was fitted on.
    pub fn leave_out(&mut self, text_hashes: &BTreeSet<String>) -> Result<()> {
        let listed = |entry: &mut Entry| entry.text_hash.as_ref().is_some_and(|hash| text_hashes.contains(hash));
        self.left_out.extend(self.entries.extract_if(.., listed).map(|entry| &entry.ticket.id));
        ensure!(!self.entries.is_empty(), "the head was fitted on every one of these tickets; score it on others");
        Ok(())
    }

    /// Scores one run. Every reply goes through the gate again, whatever its row claims.
    pub fn score(&self, results: &[SavedResult]) -> Result<Scores> {
        let mut unpaired = by_id(results, |result| (&result.id, result.line))?;
        let mut counts = Counts { labelled: self.entries.len(), left_out: self.left_out.len(), ..Counts::default() };
        let mut scored = self.scored.clone();
        results.iter().flat_map(|result| parse_strict(&result.reply.text)).for_each(|answer| scored.add(&answer));
        let labels = Labels::new(&scored.fields);
        let mut marks = Vec::with_capacity(self.entries.len());
        for entry in &self.entries {
            counts.blank_labels += entry.label.iter().filter(|place| place.is_none()).count();
            marks.push(if let Some(result) = unpaired.remove(&entry.ticket.id) {
                entry.check_text(result)?;
                self.mark(entry, &labels, Some(result))
            } else {
                counts.missing += 1;
                self.mark(entry, &labels, None)
            });
        }
        counts.unlabelled = unpaired.keys().filter(|id| !self.left_out.contains(**id)).count();
        Ok(Scores::of(&scored.fields, counts, marks))
    }

    fn mark(&self, entry: &Entry, labels: &Labels, result: Option<&SavedResult>) -> Mark {
        let missing = Reply::failed("no result has this id");
        let reply = result.map_or(&missing, |result| &result.reply);
        let verdict = match &entry.ticket.text {
            Ok(text) => self.gate.judge(reply, text),
            Err(_) => self.gate.judge_form(reply),
        };
        let problem = match result {
            Some(SavedResult { unanswerable: true, .. }) => Some(Problem::Ungrounded),
            Some(SavedResult { uncertain: true, .. }) => verdict.problem.or(Some(Problem::Uncertain)),
            _ => verdict.problem,
        };
        let parsed = parse_strict(&reply.text).ok();
        let (mut fields, mut wrong) = (Vec::new(), Vec::new());
        for (index, (field, label)) in self.scored.fields.iter().zip(&entry.label).enumerate() {
            let in_text = parsed.as_ref().and_then(|answer| labels.place(index, &self.scored.value_in(answer, index)?));
            let answer = in_text.filter(|_| verdict.output.is_some());
            let mark = label.map(|label| FieldMark { label, answer, right_in_text: in_text == Some(label) });
            if mark.is_some_and(|mark| !mark.credited()) {
                wrong.push(field.name.clone());
            }
            fields.push(mark);
        }
        Mark {
            id: entry.ticket.id.clone(),
            exact: wrong.is_empty(),
            wrong,
            problem,
            action: problem.map_or(Action::Accept, Problem::action),
            message: verdict.message,
            family: entry.ticket.family.clone(),
            finish: reply.finish,
            json_valid: parsed.is_some(),
            schema_valid: parsed.is_some_and(|answer| self.gate.fits_schema(&answer)),
            fields,
        }
    }
}

impl Entry<'_> {
    fn check_text(&self, result: &SavedResult) -> Result<()> {
        if let (Some(labelled), Some(answered)) = (&self.text_hash, &result.text_hash) {
            ensure!(
                labelled == answered,
                "line {}: the result with id {} answers another text than the labelled ticket with that id, on line \
                 {} of the labels; the text was edited or the ids differ, so classify the labelled file",
                result.line,
                result.id,
                self.ticket.line
            );
        }
        Ok(())
    }
}

fn by_id<T>(rows: &[T], id_and_line: impl Fn(&T) -> (&Value, usize)) -> Result<HashMap<&Value, &T>> {
    let mut found = HashMap::with_capacity(rows.len());
    for row in rows {
        let (id, line) = id_and_line(row);
        if let Some(first) = found.insert(id, row) {
            bail!("line {line}: duplicate id {id}, first on line {}; give each row its own id", id_and_line(first).1);
        }
    }
    Ok(found)
}
