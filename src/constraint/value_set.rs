//! Sets of JSON values, with JSON Schema's idea of when two values are the same.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

/// The types that have endlessly many values. An integer is a `number` too.
const OPEN_TYPES: [&str; 5] = ["string", "integer", "number", "array", "object"];

/// Some values by name, and every value of some types.
#[derive(Default)]
pub struct ValueSet {
    pub listed: Vec<Value>,
    pub open_types: Vec<&'static str>,
}

impl ValueSet {
    /// Of equal values the first is kept.
    pub fn of(values: impl IntoIterator<Item = Value>) -> Self {
        let mut seen = HashSet::new();
        let listed = values.into_iter().filter(|value| seen.insert(canonical(value))).collect();
        Self { listed, open_types: Vec::new() }
    }

    /// Every value of a type, if JSON Schema has a type of that name.
    pub fn of_type(name: &str) -> Option<Self> {
        let open = |open_types| Self { listed: Vec::new(), open_types };
        match name {
            "boolean" => Some(Self::of([true.into(), false.into()])),
            "null" => Some(Self::of([Value::Null])),
            "number" => Some(open(vec!["number", "integer"])),
            _ => OPEN_TYPES.into_iter().find(|&known| known == name).map(|known| open(vec![known])),
        }
    }

    pub fn everything() -> Self {
        Self { open_types: OPEN_TYPES.to_vec(), ..Self::of([true.into(), false.into(), Value::Null]) }
    }

    pub fn union(sets: Vec<Self>) -> Self {
        let is_open = |name: &&str| sets.iter().any(|set| set.open_types.contains(name));
        let open_types = OPEN_TYPES.into_iter().filter(is_open).collect();
        Self { open_types, ..Self::of(sets.into_iter().flat_map(|set| set.listed)) }
    }

    /// The values that exactly one of the sets lists.
    pub fn listed_once(sets: Vec<Self>) -> Self {
        let values: Vec<Value> = sets.into_iter().flat_map(|set| set.listed).collect();
        let mut counts = HashMap::new();
        for value in &values {
            *counts.entry(canonical(value)).or_insert(0_usize) += 1;
        }
        Self::of(values.into_iter().filter(|value| counts[&canonical(value)] == 1))
    }

    /// Values keep the order that they have in `self`.
    pub fn intersection(&self, other: &Self) -> Self {
        let in_other: HashSet<String> = other.listed.iter().map(canonical).collect();
        let mine = self.listed.iter().filter(|v| other.has_type_of(v) || in_other.contains(&canonical(v)));
        let others = other.listed.iter().filter(|value| self.has_type_of(value));
        let open_types = self.open_types.iter().copied().filter(|name| other.open_types.contains(name)).collect();
        Self { open_types, ..Self::of(mine.chain(others).cloned()) }
    }

    fn has_type_of(&self, value: &Value) -> bool {
        let name = match value {
            Value::Null | Value::Bool(_) => return false,
            Value::Number(number) if number.as_f64().is_some_and(|real| real.fract() == 0.0) => "integer",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        self.open_types.contains(&name)
    }
}

/// A text that equal values share: 1.0 is 1, and the order of an object's keys does not count.
fn canonical(value: &Value) -> String {
    match value {
        // Adding zero turns -0.0 into 0.0, and a whole f64 is then written like an integer.
        Value::Number(number) => match number.as_f64().filter(|real| number.is_f64() && real.fract() == 0.0) {
            Some(whole) => format!("{:.0}", whole + 0.0),
            None => number.to_string(),
        },
        Value::Array(items) => format!("[{}]", items.iter().map(canonical).collect::<Vec<_>>().join(",")),
        Value::Object(members) => {
            let mut members: Vec<_> = members.iter().map(|(key, v)| format!("{key:?}:{}", canonical(v))).collect();
            members.sort();
            format!("{{{}}}", members.join(","))
        }
        other => other.to_string(),
    }
}
