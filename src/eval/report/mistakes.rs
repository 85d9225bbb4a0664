//! Where the answers went wrong, laid out for the template.

use serde::Serialize;
use serde_json::Value;

use crate::constraint::Field;
use crate::eval::Confusion;
use crate::eval::experiment::ModeFindings;
use crate::records::{Problem, plain};
use crate::task::Task;

/// With more values than this, a matrix is too wide to read and its largest mistakes are listed instead.
const MOST_MATRIX_VALUES: usize = 10;
const MOST_LISTED: usize = 15;

#[derive(Serialize)]
pub struct Matrix<'a> {
    field: &'a str,
    /// The field's values, and a last one for no valid answer where that happened. Empty if there are too many.
    answers: Vec<String>,
    /// Each label, with a count for each answer.
    rows: Vec<(String, Vec<usize>)>,
    /// Label, answer and count, largest first.
    mistakes: Vec<(String, String, usize)>,
}

/// A ticket that some mode got wrong.
#[derive(Serialize)]
pub struct WrongTicket<'a> {
    id: String,
    family: Option<&'a str>,
    text: &'a str,
    label: String,
    answers: Vec<WrongAnswer<'a>>,
}

#[derive(Serialize)]
struct WrongAnswer<'a> {
    mode: &'a str,
    raw: &'a str,
    /// The fields that a valid answer has wrong.
    fields: &'a [String],
    problem: Option<Problem>,
    message: Option<&'a str>,
}

pub fn matrices(mode: &ModeFindings) -> Vec<Matrix<'_>> {
    mode.scores
        .fields
        .iter()
        .zip(&mode.scores.confusion.0)
        .map(|(field, (_, confusion))| matrix(field, confusion))
        .collect()
}

fn matrix<'a>(field: &'a Field, confusion: &Confusion) -> Matrix<'a> {
    // Quotes are needed only where `"1"` could be taken for `1`.
    let spell = if field.values.iter().all(Value::is_string) { plain } else { Value::to_string };
    let name = |value: Option<&Value>| value.map_or("(none)".into(), spell);
    let labels = if field.values.len() <= MOST_MATRIX_VALUES { &field.values[..] } else { &[] };
    let unanswered = confusion.cells.iter().any(|cell| cell.answer.is_none()).then_some(None);
    let answers: Vec<_> = labels.iter().map(Some).chain(unanswered).collect();
    let row = |label| (spell(label), answers.iter().map(|&answer| confusion.count(label, answer)).collect());
    let mistakes = confusion.mistakes().into_iter().take(MOST_LISTED);
    Matrix {
        field: &field.name,
        rows: labels.iter().map(row).collect(),
        answers: answers.iter().map(|&answer| name(answer)).collect(),
        mistakes: mistakes.map(|cell| (spell(&cell.label), name(cell.answer.as_ref()), cell.count)).collect(),
    }
}

pub fn wrong_answers<'a>(task: &'a Task, modes: &'a [ModeFindings]) -> Vec<WrongTicket<'a>> {
    let tickets = task.tests.iter().enumerate().map(|(index, ticket)| {
        let wrong = modes.iter().filter(|mode| !mode.scores.rows[index].exact).map(|mode| {
            let (row, mark) = (&mode.rows[index], &mode.scores.rows[index]);
            let fields = if row.output.is_some() { &mark.wrong[..] } else { &[] };
            WrongAnswer {
                mode: &mode.mode,
                raw: &row.raw,
                fields,
                problem: row.problem,
                message: row.message.as_deref(),
            }
        });
        WrongTicket {
            id: plain(&ticket.id),
            family: ticket.family.as_deref(),
            text: ticket.text.as_deref().unwrap_or_default(),
            label: Value::from(ticket.label.clone()).to_string(),
            answers: wrong.collect(),
        }
    });
    tickets.filter(|ticket| !ticket.answers.is_empty()).collect()
}
