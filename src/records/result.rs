//! What is written for each ticket.

use std::fmt;
use std::num::NonZeroUsize;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

/// One line of results. Keys are written in this order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResultRow {
    pub id: Value,
    /// Null unless the answer is complete and valid.
    pub output: Option<Value>,
    /// Exactly what the model wrote.
    pub raw: String,
    pub finish_reason: FinishReason,
    pub problem: Option<Problem>,
    pub action: Action,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Ties the row to its ticket's text, so that it cannot be scored against another ticket's label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text_hash: Option<String>,
    /// Set where the model read only the ticket's start and end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortened: Option<Shortened>,
    /// Of signature and quoted mail, which a head leaves out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unread_words: Option<NonZeroUsize>,
    /// Each field's probabilities over all answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probabilities: Option<PerField<Vec<Probability>>>,
    /// Each field's probabilities as one greedy path saw them, given the fields before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_probabilities: Option<PerField<Vec<PathProbability>>>,
    /// The probability that the whole answer is right.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confidence: Option<f64>,
    /// The answer that was refused, where this one is a retry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_attempt: Option<Attempt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<f64>,
}

/// A ticket's length in tokens, before and after.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shortened {
    pub from: usize,
    pub to: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub raw: String,
    pub finish_reason: FinishReason,
    pub problem: Option<Problem>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// What an engine gave back for one ticket, before the gate has judged it.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub text: String,
    pub finish: FinishReason,
    pub error: Option<String>,
    pub refusal: Option<String>,
}

impl Reply {
    pub fn new(text: impl Into<String>, finish: FinishReason) -> Reply {
        Reply { text: text.into(), finish, error: None, refusal: None }
    }

    pub fn failed(cause: impl Into<String>) -> Reply {
        Reply { error: Some(cause.into()), ..Reply::new("", FinishReason::Error) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    #[serde(alias = "tool_calls", alias = "function_call")]
    Stop,
    Length,
    #[serde(alias = "abort")]
    Error,
    /// Only other engines' replies end this way.
    ContentFilter,
}

/// Why an answer is not accepted, in the order that it is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    Error,
    Refusal,
    Truncated,
    Filtered,
    Empty,
    MalformedJson,
    Schema,
    /// A value that must come from the ticket does not, or nothing in the ticket fits such a field.
    Ungrounded,
    /// Valid, but with a confidence under the review threshold.
    Uncertain,
}

impl Problem {
    /// What to do about it on a first attempt. A retry that would need another goes to review.
    pub fn action(self) -> Action {
        match self {
            Problem::Error | Problem::Truncated | Problem::MalformedJson => Action::Fail,
            Problem::Refusal | Problem::Filtered | Problem::Ungrounded | Problem::Uncertain => Action::Review,
            Problem::Empty | Problem::Schema => Action::Retry,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Accept,
    Retry,
    Review,
    Fail,
}

macro_rules! display_as_in_json {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_in_json!(FinishReason, Problem, Action);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probability {
    pub value: Value,
    pub probability: f64,
}

/// A branch that a greedy path saw. It did not enter the branches that it left, so it cannot tell their values apart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum PathProbability {
    One(Probability),
    Several { values: Vec<Value>, probability: f64 },
}

impl PathProbability {
    pub fn new(values: Vec<Value>, probability: f64) -> PathProbability {
        match <[Value; 1]>::try_from(values) {
            Ok([value]) => PathProbability::One(Probability { value, probability }),
            Err(values) => PathProbability::Several { values, probability },
        }
    }
}

/// Something for each field, in the schema's order. In JSON it is an object.
#[derive(Clone, Debug, PartialEq)]
pub struct PerField<T>(pub Vec<(String, T)>);

impl<T> FromIterator<(String, T)> for PerField<T> {
    fn from_iter<I: IntoIterator<Item = (String, T)>>(entries: I) -> Self {
        PerField(entries.into_iter().collect())
    }
}

impl<T: Serialize> Serialize for PerField<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(field, entry)| (field, entry)))
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for PerField<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entry = |(field, value)| Ok((field, serde_json::from_value(value).map_err(D::Error::custom)?));
        Map::deserialize(deserializer)?.into_iter().map(entry).collect()
    }
}
