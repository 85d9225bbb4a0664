//! Answers that are almost right, put to the gate.

use std::iter::successors;
use std::mem::discriminant;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Guard, NegativeCase, Specimen};
use crate::constraint::Field;
use crate::records::{FinishReason, Problem, Reply};
use crate::task::{Gate, Task};

type Member = (String, Value);

/// `masks` is what guards the task's tokens. A case that the schema has no place for is left out.
pub fn cases(task: &Task, specimen: &Specimen, gate: &Gate, masks: Guard) -> Result<Vec<NegativeCase>> {
    let good: Vec<Member> = specimen.output.as_object().cloned().into_iter().flatten().collect();
    let (mut cases, paths) = (Vec::new(), if masks == Guard::Trie { "trie" } else { "grammar" });
    if !good.is_empty() {
        let with = |member: Member| [&good[..], &[member]].concat();
        let changed = |field: &Field, value: Value| {
            let mut members = good.clone();
            members.iter_mut().find(|(name, _)| *name == field.name).map(|member| member.1 = value).map(|()| members)
        };

        // A schema may allow other keys, or leave its own optional. The gate is then right to accept such an answer,
        // and it is the masks that must never write one. Only a trie writes every optional key.
        let guard_if = |schema_forbids: bool| if schema_forbids { Guard::Gate } else { masks };
        let is_required =
            |(name, _): &Member| task.schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        let required = good.iter().position(is_required);
        let missing =
            required.or(task.is_finite.then_some(0)).map(|index| [&good[..index], &good[index + 1..]].concat());
        let mut extra_key = String::from("extra");
        while task.properties.iter().any(|property| property.name == extra_key) {
            extra_key.push('_');
        }
        let extra = (!task.properties.is_empty()).then(|| with((extra_key, json!(true))));
        let (first, closed) = (task.fields.first(), task.schema["additionalProperties"] == false);
        let worded = task.fields.iter().find(|field| field.values[0].is_string()).or(first);

        let faults = [
            ("an extra key", extra, guard_if(closed), Problem::Schema),
            ("a missing key", missing, guard_if(required.is_some()), Problem::Schema),
            ("a doubled key", Some(with(good[0].clone())), Guard::Gate, Problem::MalformedJson),
            ("a wrong type", first.and_then(|field| changed(field, wrong_type(field))), Guard::Gate, Problem::Schema),
            (
                "a forbidden value",
                worded.and_then(|field| changed(field, forbidden_value(field))),
                Guard::Gate,
                Problem::Schema,
            ),
        ];
        for (name, members, guard, problem) in faults {
            let Some(text) = members.as_deref().map(text_of) else { continue };
            cases.push(if guard == Guard::Gate {
                at_the_gate(name, gate, (&text, specimen.ticket), problem, specimen)
            } else {
                let refusal = (!specimen.masks_accept(&text)?)
                    .then(|| format!("the schema allows it, but it is no path of the {paths}"));
                NegativeCase { name, guard, refusal, control_accepted: specimen.masks_accept(&specimen.text)? }
            });
        }
    }
    if specimen.is_grounded {
        let name = "a value that is not in the ticket";
        cases.push(at_the_gate(name, gate, (&specimen.text, ""), Problem::Ungrounded, specimen));
    }
    Ok(cases)
}

/// An answer and its ticket, which the gate must refuse for `problem`.
fn at_the_gate(
    name: &'static str,
    gate: &Gate,
    (text, ticket): (&str, &str),
    problem: Problem,
    control: &Specimen,
) -> NegativeCase {
    let judge = |text: &str, ticket| gate.judge(&Reply::new(text, FinishReason::Stop), ticket);
    let (verdict, control_accepted) = (judge(text, ticket), judge(&control.text, control.ticket).problem.is_none());
    let refusal = verdict.message.filter(|_| verdict.problem == Some(problem));
    NegativeCase { name, guard: Guard::Gate, refusal, control_accepted }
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
