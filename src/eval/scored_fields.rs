//! The fields that a run is scored on. An *open* one, such as a sum or an order, has no list of values in its schema,
//! so its values are those that labels and answers hold.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::constraint::Field;
use crate::records::{Ticket, excerpt, is_blank};
use crate::task::{Gate, Label, Labels, Task};

#[derive(Clone)]
pub(super) struct ScoredFields {
    /// In the schema's order.
    pub fields: Vec<Field>,
    /// For each open field, the values that it has so far.
    seen: Vec<Option<HashSet<Value>>>,
}

impl ScoredFields {
    /// The task's finite fields and the open ones that some ticket labels, with each ticket's label.
    pub fn new(task: &Task, gate: &Gate, tickets: &[Ticket]) -> Result<(Self, Vec<Option<Label>>)> {
        // A schema that is not one object, such as a tagged union, has no list of properties to go by.
        let labelled = tickets.iter().flat_map(|ticket| &ticket.label).flatten().map(|(name, _)| name);
        let declared = task.properties.iter().map(|property| &property.name);
        let names = declared.chain(labelled.filter(|_| task.properties.is_empty()));

        let (mut scored, mut named) = (Self { fields: Vec::new(), seen: Vec::new() }, HashSet::new());
        let mut tickets = tickets.to_vec();
        for name in names.filter(|name| named.insert(*name)) {
            let finite = task.fields.iter().find(|field| field.name == *name);
            let values =
                finite.map_or_else(|| read_labels(name, gate, &mut tickets), |field| Ok(field.values.clone()))?;
            if !values.is_empty() {
                scored.seen.push(finite.is_none().then(|| values.iter().cloned().collect()));
                scored.fields.push(Field { name: name.clone(), description: None, values });
            }
        }
        let reader = Labels::new(&scored.fields).among(&task.properties);
        let labels = tickets.iter().map(|ticket| reader.of(ticket)).collect::<Result<_>>()?;
        Ok((scored, labels))
    }

    /// Adds an answer's values to the open fields.
    pub fn add(&mut self, answer: &Value) {
        for (field, seen) in self.fields.iter_mut().zip(&mut self.seen) {
            if let Some((seen, value)) = seen.as_mut().zip(answer.get(&field.name))
                && seen.insert(normal(value))
            {
                field.values.push(normal(value));
            }
        }
    }

    /// What an answer gives a field, spelled as the field's values are.
    pub fn value_in(&self, answer: &Value, field: usize) -> Option<Value> {
        let value = answer.get(&self.fields[field].name)?;
        Some(if self.seen[field].is_some() { normal(value) } else { value.clone() })
    }
}

/// The values that `tickets` give an open field, each once, and respelled in place. Null counts only where the schema
/// allows it, and text, which is all that a table's cell can hold, may spell another type.
fn read_labels(name: &str, gate: &Gate, tickets: &mut [Ticket]) -> Result<Vec<Value>> {
    let (mut values, mut seen) = (Vec::new(), HashSet::new());
    for Ticket { id, line, label, .. } in tickets {
        let Some(given) = label.as_mut().and_then(|label| label.get_mut(name)).filter(|given| *given != "") else {
            continue;
        };
        let mut readings =
            [Some(given.clone()), given.as_str().and_then(|text| text.parse().ok())].into_iter().flatten();
        match readings.find(|value| gate.fits_property(name, value)) {
            Some(value) => {
                *given = normal(&value);
                values.extend(seen.insert(given.clone()).then(|| given.clone()));
            }
            None => ensure!(
                is_blank(given),
                "line {line} (id {id}): the label's {name:?} is {}, which the schema does not allow; fix label or schema",
                excerpt(&given.to_string(), 60)
            ),
        }
    }
    Ok(values)
}

/// A sum of `49.0` is a sum of `49`.
fn normal(value: &Value) -> Value {
    match value {
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 2f64.powi(53));
            whole.map_or_else(|| value.clone(), |whole| Value::from(whole as i64))
        }
        Value::Array(items) => items.iter().map(normal).collect(),
        Value::Object(members) => members.iter().map(|(name, value)| (name.clone(), normal(value))).collect(),
        _ => value.clone(),
    }
}
