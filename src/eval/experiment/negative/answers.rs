//! Answers that are almost right, put to the gate.

use std::iter::successors;
use std::mem::discriminant;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Guard, NegativeCase};
use crate::constraint::Field;
use crate::records::{FinishReason, Problem, Reply};
use crate::task::{Gate, Prepared};

type Member = (String, Value);

pub fn cases(prepared: &Prepared) -> Result<Vec<NegativeCase>> {
    let Prepared { task, tokenizer, trie, .. } = prepared;
    let (fields, gate) = (&task.fields, Gate::new(&task.schema)?);
    let good: Vec<Member> = fields.iter().map(|field| (field.name.clone(), field.values[0].clone())).collect();
    let with = |member: Member| [&good[..], &[member]].concat();
    let changed =
        |index: usize, value: Value| [&good[..index], &[(good[index].0.clone(), value)], &good[index + 1..]].concat();

    // A schema may allow other keys, or leave its own optional. The gate is then right to accept such an answer, and it
    // is the trie that must never write one.
    let guard_if = |schema_forbids: bool| if schema_forbids { Guard::Gate } else { Guard::Trie };
    let is_required =
        |field: &Field| task.schema["required"].as_array().is_some_and(|all| all.contains(&json!(field.name)));
    let required = fields.iter().position(is_required);
    let mut missing = good.clone();
    missing.remove(required.unwrap_or(0));
    let mut extra_key = String::from("extra");
    while fields.iter().any(|field| field.name == extra_key) {
        extra_key.push('_');
    }
    let worded = fields.iter().position(|field| field.values[0].is_string()).unwrap_or(0);

    let closed = task.schema["additionalProperties"] == false;
    let cases = [
        ("an extra key", with((extra_key, json!(true))), guard_if(closed), Problem::Schema),
        ("a missing key", missing, guard_if(required.is_some()), Problem::Schema),
        ("a doubled key", with(good[0].clone()), Guard::Gate, Problem::MalformedJson),
        ("a wrong type", changed(0, wrong_type(&fields[0])), Guard::Gate, Problem::Schema),
        ("a forbidden value", changed(worded, forbidden_value(&fields[worded])), Guard::Gate, Problem::Schema),
    ];
    let case = |(name, members, guard, problem): (_, Vec<Member>, _, _)| {
        let (refusal, control_accepted) = if guard == Guard::Gate {
            let judge = |members| gate.judge_form(&Reply::new(text_of(members), FinishReason::Stop));
            let verdict = judge(&members);
            (verdict.message.filter(|_| verdict.problem == Some(problem)), judge(&good).problem.is_none())
        } else {
            let accepts = |members| trie.accepts(&text_of(members), tokenizer);
            (
                (!accepts(&members)?).then(|| "the schema allows it, but it is no path of the trie".into()),
                accepts(&good)?,
            )
        };
        Ok(NegativeCase { name, guard, refusal, control_accepted })
    };
    cases.into_iter().map(case).collect()
}

/// Written by hand, since a map cannot hold a key twice.
fn text_of(members: &[Member]) -> String {
    let members: Vec<_> = members.iter().map(|(key, value)| format!("{}:{value}", json!(key))).collect();
    format!("{{{}}}", members.join(","))
}

/// A value of a type that the field never has. A field that has every type gets a list of all its values.
fn wrong_type(field: &Field) -> Value {
    let has_type = |other: &Value| field.values.iter().any(|value| discriminant(value) == discriminant(other));
    let kinds = [json!(0), json!("0"), json!([]), json!({}), json!(true), Value::Null];
    kinds.into_iter().find(|kind| !has_type(kind)).unwrap_or_else(|| json!(field.values))
}

/// A value like the field's first that is none of its values.
fn forbidden_value(field: &Field) -> Value {
    let next = |value: &Value| match (value.as_str(), value.as_f64()) {
        (Some(text), _) => Some(json!(format!("{text}?"))),
        (_, Some(number)) => Some(json!(2.0 * number.abs() + 1.0)),
        _ => Some(json!([value])),
    };
    // To a validator, 3 and 3.0 are one value.
    let same = |one: &Value, other: &Value| one == other || one.is_number() && one.as_f64() == other.as_f64();
    let unlisted = |candidate: &Value| !field.values.iter().any(|value| same(value, candidate));
    successors(Some(field.values[0].clone()), next).find(unlisted).expect("a field has finitely many values")
}
