//! Reads a request's JSON field by field, so that every refusal names its field. A null counts as absent.

use std::fmt::Display;
use std::ops::RangeInclusive;

use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::error::{ApiError, Result};

/// The fields of an object that have not been read yet.
pub struct Fields {
    /// Such as `messages[2]`; empty for the body.
    path: String,
    unread: Map<String, Value>,
}

impl Fields {
    pub fn of_body(body: Value) -> Result<Self> {
        Self::new(body, String::new()).map_err(|_| ApiError::new(StatusCode::BAD_REQUEST, "the body is not an object"))
    }

    pub fn new(value: Value, path: String) -> Result<Self> {
        let Value::Object(mut unread) = value else { return Err(ApiError::invalid(&path, "must be an object")) };
        unread.retain(|_, value| !value.is_null());
        Ok(Self { path, unread })
    }

    pub fn path_of(&self, key: &str) -> String {
        if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) }
    }

    pub fn invalid(&self, key: &str, cause: impl Display) -> ApiError {
        ApiError::invalid(&self.path_of(key), cause)
    }

    pub fn take(&mut self, key: &str) -> Option<Value> {
        self.unread.shift_remove(key)
    }

    pub fn optional<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        self.take(key).map(serde_json::from_value).transpose().map_err(|error| self.invalid(key, error))
    }

    pub fn required<T: DeserializeOwned>(&mut self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| self.invalid(key, "is missing"))
    }

    pub fn within<T>(&mut self, key: &str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: DeserializeOwned + PartialOrd + Display,
    {
        match self.optional(key)? {
            Some(value) if !range.contains(&value) => {
                Err(self.invalid(key, format!("is {value}, but must be from {} to {}", range.start(), range.end())))
            }
            value => Ok(value),
        }
    }

    pub fn object(&mut self, key: &str) -> Result<Option<Fields>> {
        self.take(key).map(|value| Self::new(value, self.path_of(key))).transpose()
    }

    pub fn required_object(&mut self, key: &str) -> Result<Fields> {
        self.object(key)?.ok_or_else(|| self.invalid(key, "is missing"))
    }

    /// A required list of objects.
    pub fn objects(&mut self, key: &str, count: RangeInclusive<usize>) -> Result<Vec<Fields>> {
        Self::list(self.required(key)?, &self.path_of(key), count)
    }

    pub fn list(items: Vec<Value>, path: &str, count: RangeInclusive<usize>) -> Result<Vec<Fields>> {
        check_count(path, items.len(), count)?;
        items.into_iter().enumerate().map(|(index, item)| Self::new(item, format!("{path}[{index}]"))).collect()
    }

    /// Accepts an option that is not implemented, where it has the value that changes nothing.
    pub fn only(&mut self, key: &str, neutral: Value) -> Result<()> {
        let is_neutral =
            |value: &Value| *value == neutral || value.as_f64().is_some_and(|n| neutral.as_f64() == Some(n));
        match self.take(key) {
            Some(value) if !is_neutral(&value) => {
                Err(self.invalid(key, format!("is supported only as {neutral}; leave it out")))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a field that has not been read and is not one to ignore.
    pub fn finish(self, is_ignored: impl Fn(&str) -> bool) -> Result<()> {
        let unknown = self.unread.keys().find(|key| !is_ignored(key));
        unknown.map_or(Ok(()), |key| Err(self.invalid(key, "is not supported; leave it out")))
    }
}

pub fn check_count(path: &str, found: usize, count: RangeInclusive<usize>) -> Result<()> {
    let (fewest, most) = (count.start(), count.end());
    let wrong = || ApiError::invalid(path, format!("has {found} entries, but must have from {fewest} to {most}"));
    count.contains(&found).then_some(()).ok_or_else(wrong)
}
