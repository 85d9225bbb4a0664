//! One subschema, with its keywords checked and given types.

use std::collections::{HashMap, HashSet};
use std::ops::{BitAnd, BitOr};

use serde_json::Value;

use crate::constraint::syntax::Pattern;

/// A place in `Schema::nodes`.
pub type Id = usize;

/// Where a keyword is absent, its field allows everything.
#[derive(Default)]
pub struct Node {
    pub path: String,
    pub description: Option<String>,
    pub from_ticket: bool,
    pub types: Option<Types>,
    /// The types that its keywords speak of: `pattern` of strings, `items` of arrays.
    pub implied_types: Types,
    /// `enum` and `const`.
    pub listed: Option<Listed>,
    /// With the target of `$ref`.
    pub all_of: Vec<Id>,
    pub any_of: Option<Vec<Id>>,
    pub one_of: Option<Vec<Id>>,

    /// As in `decimal.rs`, and inclusive.
    pub range: Bounds<i128>,
    pub multiple_of: Option<i128>,

    pub length: Bounds<u32>,
    /// `pattern` and `format`.
    pub patterns: Vec<Pattern>,
    /// How a prompt would describe those.
    pub form: Option<String>,

    pub item_count: Bounds<u32>,
    pub first_items: Vec<Id>,
    pub other_items: Option<Id>,
    pub unique_items: bool,

    pub property_count: Bounds<u32>,
    /// The keys of `properties`, in order.
    pub declared: Option<Vec<String>>,
    pub properties: HashMap<String, Id>,
    pub other_properties: Option<Id>,
    pub property_names: Option<Id>,
    pub required: Vec<String>,
}

impl Node {
    pub fn item(&self, index: usize) -> Option<Id> {
        self.first_items.get(index).copied().or(self.other_items)
    }

    pub fn property(&self, name: &str) -> Option<Id> {
        self.properties.get(name).copied().or(self.other_properties)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Bounds<T> {
    pub min: Option<T>,
    pub max: Option<T>,
}

impl<T: Copy + Ord> Bounds<T> {
    pub fn and(self, other: Self) -> Self {
        Self { min: self.min.max(other.min), max: self.max.into_iter().chain(other.max).min() }
    }

    pub fn holds(self, value: T) -> bool {
        self.min.is_none_or(|min| min <= value) && self.max.is_none_or(|max| value <= max)
    }

    pub fn is_empty(self) -> bool {
        self.min.zip(self.max).is_some_and(|(min, max)| max < min)
    }
}

/// A set of JSON's types.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Types(u8);

impl Types {
    pub const NONE: Types = Types(0);
    pub const NULL: Types = Types(1);
    pub const BOOLEAN: Types = Types(2);
    pub const INTEGER: Types = Types(4);
    /// The numbers that are not integers.
    pub const FRACTION: Types = Types(8);
    pub const NUMBER: Types = Types(4 | 8);
    pub const STRING: Types = Types(16);
    pub const ARRAY: Types = Types(32);
    pub const OBJECT: Types = Types(64);
    /// Those with endlessly many values.
    pub const OPEN: Types = Types(124);
    pub const ALL: Types = Types(127);

    pub fn named(name: &str) -> Option<Types> {
        Some(match name {
            "null" => Types::NULL,
            "boolean" => Types::BOOLEAN,
            "integer" => Types::INTEGER,
            "number" => Types::NUMBER,
            "string" => Types::STRING,
            "array" => Types::ARRAY,
            "object" => Types::OBJECT,
            _ => return None,
        })
    }

    pub fn of(value: &Value) -> Types {
        match value {
            Value::Null => Types::NULL,
            Value::Bool(_) => Types::BOOLEAN,
            Value::Number(number) if number.as_f64().is_some_and(|real| real.fract() == 0.0) => Types::INTEGER,
            Value::Number(_) => Types::FRACTION,
            Value::String(_) => Types::STRING,
            Value::Array(_) => Types::ARRAY,
            Value::Object(_) => Types::OBJECT,
        }
    }

    pub fn has(self, any_of: Types) -> bool {
        self & any_of != Types::NONE
    }
}

impl BitAnd for Types {
    type Output = Types;
    fn bitand(self, other: Types) -> Types {
        Types(self.0 & other.0)
    }
}

impl BitOr for Types {
    type Output = Types;
    fn bitor(self, other: Types) -> Types {
        Types(self.0 | other.0)
    }
}

/// Values in order, none twice, with JSON Schema's idea of when two are the same.
#[derive(Default)]
pub struct Listed {
    pub values: Vec<Value>,
    keys: HashSet<String>,
}

impl Listed {
    pub fn contains(&self, value: &Value) -> bool {
        self.keys.contains(&canonical(value))
    }
}

impl FromIterator<Value> for Listed {
    /// Of equal values the first is kept.
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        let mut keys = HashSet::new();
        Self { values: values.into_iter().filter(|value| keys.insert(canonical(value))).collect(), keys }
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

/// The steps of the budget that it takes to copy or compare a value.
pub fn steps_for(value: &Value) -> usize {
    4 + match value {
        Value::String(text) => text.len() / 4,
        Value::Array(items) => items.iter().map(steps_for).sum(),
        Value::Object(members) => members.iter().map(|(key, member)| 2 + key.len() / 4 + steps_for(member)).sum(),
        _ => 0,
    }
}
