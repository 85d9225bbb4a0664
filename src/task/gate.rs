//! The gate: one function that judges every answer, from any engine, and never repairs one.

use anyhow::{Result, anyhow};
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use crate::records::{Action, FinishReason, Problem, Reply, excerpt, parse_strict};

/// Messages quote the reply, which may be of any length.
const MAX_MESSAGE_CHARS: usize = 300;

pub struct Gate {
    /// Shares no code with the constraint, so that it can catch the constraint's mistakes.
    validator: Validator,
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
        Ok(Gate { validator })
    }

    pub fn judge(&self, reply: &Reply) -> Verdict {
        match self.admit(reply) {
            Ok(output) => Verdict { output: Some(output), problem: None, action: Action::Accept, message: None },
            Err((problem, message)) => {
                Verdict { output: None, problem: Some(problem), action: problem.action(), message: Some(message) }
            }
        }
    }

    /// Whether a value fits the schema, however its reply ended.
    pub fn fits_schema(&self, value: &Value) -> bool {
        self.validator.is_valid(value)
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
}

/// The field, then the cause. For a missing or extra key the cause names the field.
fn describe(error: &ValidationError) -> String {
    let message = match error.instance_path().as_str().strip_prefix('/') {
        Some(field) => format!("{field}: {error}"),
        None => error.to_string(),
    };
    excerpt(&message, MAX_MESSAGE_CHARS)
}
