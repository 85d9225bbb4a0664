//! The fields of an answer, and the one way in which an answer is written.

use serde_json::Value;

/// A property of the answer and every value that it may take.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub description: Option<String>,
    /// In the schema's order, none twice.
    pub values: Vec<Value>,
}

/// The answer in which field `i` takes its value `choice[i]`: compact JSON, keys in order, non-ASCII unescaped.
pub fn answer_text(fields: &[Field], choice: &[usize]) -> String {
    assert_eq!(fields.len(), choice.len(), "an answer takes one value of each field");
    let members = fields.iter().zip(choice).map(|(field, &index)| (field.name.clone(), field.values[index].clone()));
    Value::Object(members.collect()).to_string()
}
