//! `POST /v1/decisions`, as OpenAI's client sends it.

use axum::Json;
use serde_json::{Value, json};

use super::question::{Offered, Probabilities, Question};
use super::{Asking, MOST_CHOICES, MOST_LEVELS, MOST_QUESTIONS};
use crate::model::{Message, Role};
use crate::records::plain;
use crate::server::accept::Accepted;
use crate::server::error::Result;
use crate::server::fields::Fields;
use crate::server::messages::{Tools, read_messages, read_text};
use crate::server::service::Service;

/// What an answer repeats of its question.
struct Asked {
    name: Option<String>,
    kind: Kind,
}

enum Kind {
    Predicate,
    Choice { values: Vec<Value> },
    Score { labels: Vec<String> },
}

pub async fn answer(mut accepted: Accepted) -> Result<Json<Value>> {
    let (asking, asked) = accepted.prepare(read).await?;
    let decided = asking.decide(&accepted.service).await?;
    Ok(Json(json!({
        "model": accepted.service.model,
        "answers": asked.into_iter().zip(&decided.probabilities).map(write_answer).collect::<Value>(),
        "usage": {
            "input_tokens": decided.input_tokens,
            "input_tokens_details": {"cached_tokens": decided.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": 0,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": decided.input_tokens,
        },
    })))
}

fn read(service: &Service, mut body: Fields) -> Result<(Asking, Vec<Asked>)> {
    let input = match body.required("input")? {
        Value::String(text) => vec![Message { role: Role::User, text }],
        Value::Array(messages) => read_messages(messages, "input", Tools::Refused)?,
        _ => return Err(body.invalid("input", "must be a string or a list of messages")),
    };
    let questions = body.objects("questions", 1..=MOST_QUESTIONS)?.into_iter().map(read_question);
    let (questions, asked): (Vec<_>, _) = questions.collect::<Result<_>>()?;
    body.finish(|key| ["model", "safety_identifier"].contains(&key) || key.starts_with("prompt_cache_"))?;
    Ok((Asking::new(service, input, "input", &questions)?, asked))
}

fn read_question(mut fields: Fields) -> Result<(Question, Asked)> {
    let instructions = read_text(fields.required("instructions")?, &fields.path_of("instructions"))?;
    let (question, kind) = match fields.required::<String>("type")?.as_str() {
        "predicate" => (Question::yes_or_no(instructions, None, None), Kind::Predicate),
        "choice" => {
            let (mut options, mut values) = (Vec::new(), Vec::new());
            for mut choice in fields.objects("choices", 2..=MOST_CHOICES)? {
                let value: Value = choice.required("value")?;
                if !(value.is_string() || value.is_boolean()) || values.contains(&value) {
                    return Err(choice.invalid("value", "must be a string or a boolean that no other choice has"));
                }
                options.push(read_option(choice, plain(&value))?);
                values.push(value);
            }
            (Question { instructions, options }, Kind::Choice { values })
        }
        "score" => {
            let read_level = |mut level: Fields| level.required("label").and_then(|label| read_option(level, label));
            let levels = fields.objects("levels", 2..=MOST_LEVELS)?.into_iter().map(read_level);
            let options: Vec<Offered> = levels.collect::<Result<_>>()?;
            let labels = options.iter().map(|level| level.label.clone()).collect();
            (Question { instructions, options }, Kind::Score { labels })
        }
        other => return Err(fields.invalid("type", format!("is {other:?}, not predicate, choice or score"))),
    };
    let asked = Asked { name: fields.optional("name")?, kind };
    fields.finish(|_| false).map(|()| (question, asked))
}

fn read_option(mut option: Fields, label: String) -> Result<Offered> {
    let description =
        option.take("description").map(|text| read_text(text, &option.path_of("description"))).transpose()?;
    option.finish(|_| false).map(|()| Offered { label, description })
}

fn write_answer((Asked { name, kind }, probabilities): (Asked, &Probabilities)) -> Value {
    let each = probabilities.0.iter();
    match kind {
        Kind::Predicate => json!({"type": "predicate", "name": name, "probability": probabilities.0[0]}),
        Kind::Choice { values } => {
            let entry = |(value, probability)| json!({"value": value, "probability": probability});
            json!({
                "type": "choice",
                "name": name,
                "choice": values[probabilities.best()],
                "confidence": probabilities.choice_confidence(),
                "probabilities": values.iter().zip(each).map(entry).collect::<Value>(),
            })
        }
        Kind::Score { labels } => {
            let entry = |(level, (label, p))| json!({"value": level, "label": label, "probability": p});
            json!({
                "type": "score",
                "name": name,
                "score": probabilities.score(),
                "confidence": probabilities.score_confidence(),
                "probabilities": labels.iter().zip(each).enumerate().map(entry).collect::<Value>(),
            })
        }
    }
}
