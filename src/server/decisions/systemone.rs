//! `POST /v1/systemone`, as TypeSafe's client sends it.

use axum::Json;
use axum::response::IntoResponse;
use serde_json::{Map, Value, json};

use super::question::{Offered, Probabilities, Question};
use super::{Asking, MOST_CHOICES, MOST_LEVELS, MOST_QUESTIONS};
use crate::model::{Message, Role};
use crate::records::plain;
use crate::server::accept::Accepted;
use crate::server::error::Result;
use crate::server::fields::{Fields, check_count};
use crate::server::service::Service;

/// What an answer repeats of its question.
enum Kind {
    Noul,
    Choice { names: Vec<String> },
    Score { legend: Vec<Value> },
}

pub async fn answer(mut accepted: Accepted) -> Result<impl IntoResponse> {
    let (asking, asked) = accepted.prepare(read).await?;
    let decided = asking.decide(&accepted.service).await?;
    let answers = asked.into_iter().zip(&decided.probabilities).map(|((name, kind), p)| (name, write_answer(kind, p)));
    let reply = json!({
        "model": accepted.service.model,
        "answers": answers.collect::<Value>(),
        "usage": {"input_tokens": decided.input_tokens, "output_tokens": 0},
    });
    Ok(([("x-typesafe-request-id", format!("{:032x}", fastrand::u128(..)))], Json(reply)))
}

fn read(service: &Service, mut body: Fields) -> Result<(Asking, Vec<(String, Kind)>)> {
    let text = text_at(&mut body, "state")?.ok_or_else(|| body.invalid("state", "is missing"))?;
    let named: Map<String, Value> = body.required("questions")?;
    check_count("questions", named.len(), 1..=MOST_QUESTIONS)?;
    let (mut questions, mut asked) = (Vec::new(), Vec::new());
    for (name, fields) in named {
        let (question, kind) = read_question(Fields::new(fields, format!("questions.{name}"))?)?;
        questions.push(question);
        asked.push((name, kind));
    }
    Ok((Asking::new(service, vec![Message { role: Role::User, text }], "state", &questions)?, asked))
}

fn read_question(mut fields: Fields) -> Result<(Question, Kind)> {
    let (instructions, criteria_path) = (text_at(&mut fields, "instructions")?, fields.path_of("criteria"));
    let or_ask = |instructions: Option<String>| instructions.unwrap_or_else(|| "Which of these fits best?".into());
    let read = match fields.required::<String>("type")?.as_str() {
        "noul" => {
            let mut criteria = Fields::new(fields.take("criteria").unwrap_or_else(|| json!({})), criteria_path)?;
            let (yes, no) = (text_at(&mut criteria, "true")?, text_at(&mut criteria, "false")?);
            criteria.finish(|_| false)?;
            if instructions.is_none() && yes.is_none() && no.is_none() {
                return Err(fields.invalid("instructions", "is missing, and a noul needs it or criteria"));
            }
            (Question::yes_or_no(or_ask(instructions), yes, no), Kind::Noul)
        }
        "choice" => {
            let criteria: Map<String, Value> = fields.required("criteria")?;
            check_count(&criteria_path, criteria.len(), 1..=MOST_CHOICES)?;
            let names = criteria.keys().cloned().collect::<Vec<_>>();
            let mut criteria = Fields::new(criteria.into(), criteria_path)?;
            let option =
                |name: &String| Ok(Offered { label: name.clone(), description: text_at(&mut criteria, name)? });
            let options = names.iter().map(option).collect::<Result<_>>()?;
            (Question { instructions: or_ask(instructions), options }, Kind::Choice { names })
        }
        "score" => {
            let legend: Vec<Value> = fields.required("criteria")?;
            check_count(&criteria_path, legend.len(), 2..=MOST_LEVELS)?;
            let option = |level| Some(Offered { label: as_text(level)?, description: None });
            let options = legend.iter().map(option).collect::<Option<_>>();
            let options = options.ok_or_else(|| fields.invalid("criteria", format!("each level {NOT_TEXT}")))?;
            (Question { instructions: or_ask(instructions), options }, Kind::Score { legend })
        }
        other => return Err(fields.invalid("type", format!("is {other:?}, not noul, choice or score"))),
    };
    fields.finish(|_| false).map(|()| read)
}

const NOT_TEXT: &str = "must be a string, an object or a list";

/// Objects and lists reach the model as JSON text.
fn as_text(value: &Value) -> Option<String> {
    (value.is_string() || value.is_object() || value.is_array()).then(|| plain(value))
}

fn text_at(fields: &mut Fields, key: &str) -> Result<Option<String>> {
    fields.take(key).map(|value| as_text(&value).ok_or_else(|| fields.invalid(key, NOT_TEXT))).transpose()
}

fn write_answer(kind: Kind, probabilities: &Probabilities) -> Value {
    let each = probabilities.0.iter().copied();
    let levels = (0..).map(|level: usize| level.to_string());
    match kind {
        Kind::Noul => json!({"type": "noul", "noul": probabilities.0[0]}),
        Kind::Choice { names } => json!({
            "type": "choice",
            "choice": names[probabilities.best()],
            "probabilities": names.iter().zip(each).collect::<Value>(),
            "confidence": probabilities.choice_confidence(),
        }),
        Kind::Score { legend } => json!({
            "type": "score",
            "score": probabilities.score(),
            "legend": levels.clone().zip(legend).collect::<Value>(),
            "probabilities": levels.zip(each).collect::<Value>(),
            "confidence": probabilities.score_confidence(),
        }),
    }
}
