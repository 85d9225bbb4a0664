//! The gate: one function that judges every answer, from any engine, and never repairs one.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use jsonschema::{Draft, Keyword, ValidationError, Validator};
use serde_json::Value;

use crate::constraint::{FROM_TICKET, Mentions};
use crate::records::{Action, FinishReason, Problem, Reply, excerpt, parse_strict};

/// Messages quote the reply, which may be of any length.
const MAX_MESSAGE_CHARS: usize = 300;

pub struct Gate {
    /// Shares no code with the constraint, so that it can catch the constraint's mistakes.
    validator: Validator,
    /// The schema, if it may have fields that must come from the ticket.
    grounded: Option<Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    /// The answer, if it is complete and valid.
    pub output: Option<Value>,
    pub problem: Option<Problem>,
    pub action: Action,
    pub message: Option<String>,
}

impl Gate {
    pub fn new(schema: &Value) -> Result<Gate> {
        let options = jsonschema::options().should_validate_formats(true);
        let validator = options.build(schema).map_err(|error| anyhow!("not a JSON Schema: {}", describe(&error)))?;
        Ok(Gate { validator, grounded: schema.to_string().contains(FROM_TICKET).then(|| schema.clone()) })
    }

    pub fn judge(&self, reply: &Reply, ticket: &str) -> Verdict {
        Verdict::of(self.admit(reply).and_then(|output| self.check_grounding(output, ticket)))
    }

    /// For a reply whose ticket is not at hand: every check but that values come from it.
    pub fn judge_form(&self, reply: &Reply) -> Verdict {
        Verdict::of(self.admit(reply))
    }

    /// Whether a value fits the schema, however its reply ended.
    pub fn fits_schema(&self, value: &Value) -> bool {
        self.validator.is_valid(value)
    }

    /// Whether the schema allows `value` for one property of the answer, whatever the others hold.
    pub fn fits_property(&self, name: &str, value: &Value) -> bool {
        let alone = serde_json::json!({name: value});
        self.validator.iter_errors(&alone).all(|error| error.instance_path().as_str().is_empty())
    }

    /// The checks in order; the first failure names the problem.
    fn admit(&self, reply: &Reply) -> Result<Value, (Problem, String)> {
        if reply.error.is_some() || reply.finish == FinishReason::Error {
            return Err((Problem::Error, reply.error.as_deref().unwrap_or("the request failed").into()));
        }
        if let Some(refusal) = &reply.refusal {
            return Err((Problem::Refusal, format!("the model refused: {}", excerpt(refusal, MAX_MESSAGE_CHARS))));
        }
        if reply.finish == FinishReason::Length {
            return Err((Problem::Truncated, "the answer stopped at the token limit; raise the limit".into()));
        }
        if reply.finish == FinishReason::ContentFilter {
            return Err((Problem::Filtered, "a content filter stopped the answer".into()));
        }
        if reply.text.trim().is_empty() {
            return Err((Problem::Empty, "the answer has no text".into()));
        }
        let malformed = |error| (Problem::MalformedJson, format!("the answer is not strict JSON: {error}"));
        let output = parse_strict(&reply.text).map_err(malformed)?;
        self.validator.validate(&output).map_err(|error| (Problem::Schema, describe(&error)))?;
        Ok(output)
    }

    /// Validates again with `x-from-ticket` as a keyword, so that it counts only in a branch that the answer takes.
    fn check_grounding(&self, output: Value, ticket: &str) -> Result<Value, (Problem, String)> {
        let Some(schema) = &self.grounded else { return Ok(output) };
        let grounds = Arc::new((Mentions::of(ticket), schema.to_string()));
        let mut options =
            jsonschema::options().should_validate_formats(true).with_keyword(FROM_TICKET, move |_, is_on, _| {
                Ok(Box::new(FromTicket((is_on == true).then(|| grounds.clone()))))
            });
        // Older drafts skip whatever stands beside a `$ref`.
        if self.validator.draft() < Draft::Draft201909 {
            options = options.with_draft(Draft::Draft201909);
        }
        let validator = options.build(schema).map_err(|error| (Problem::Error, describe(&error)))?;
        if let Err(error) = validator.validate(&output) {
            let field = error.instance_path().as_str().strip_prefix('/').unwrap_or("the answer");
            let message = format!("{field}: {} is not written in the ticket", error.instance());
            return Err((Problem::Ungrounded, excerpt(&message, MAX_MESSAGE_CHARS)));
        }
        Ok(output)
    }
}

impl Verdict {
    fn of(outcome: Result<Value, (Problem, String)>) -> Verdict {
        match outcome {
            Ok(output) => Verdict { output: Some(output), problem: None, action: Action::Accept, message: None },
            Err((problem, message)) => {
                Verdict { output: None, problem: Some(problem), action: problem.action(), message: Some(message) }
            }
        }
    }
}

/// The keyword, with the ticket's mentions and the schema's text where it is switched on.
struct FromTicket(Option<Arc<(Mentions, String)>>);

impl<'i> Keyword<'i> for FromTicket {
    fn validate(&self, value: &'i Value) -> Result<(), ValidationError<'i>> {
        if self.is_valid(value) { Ok(()) } else { Err(ValidationError::custom("not in the ticket")) }
    }

    fn is_valid(&self, value: &'i Value) -> bool {
        self.0.as_deref().is_none_or(|(mentions, schema)| {
            mentions.holds_with_keys(value, &|key| schema.contains(&Value::from(key).to_string()))
        })
    }
}

/// The field, then the cause. For a missing or extra key the cause names the field.
fn describe(error: &ValidationError) -> String {
    let message = match error.instance_path().as_str().strip_prefix('/') {
        Some(field) => format!("{field}: {error}"),
        None => error.to_string(),
    };
    excerpt(&message, MAX_MESSAGE_CHARS)
}
