//! A JSON Schema as a list of fields. Each keyword is enforced, or is a known annotation, or is refused.

use anyhow::{Error, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};

use super::Field;
use super::keywords::{check_object_keyword, constraints, fault, keywords_of, of_types, unsupported};
use super::value_set::ValueSet;

const MAX_FIELDS: usize = 1_000;
/// For one field.
const MAX_VALUES: usize = 200_000;
/// For the whole schema, counting a definition again wherever it is used.
const MAX_BYTES: usize = 64 << 20;
/// A subschema counts as this many bytes besides its values, so that references cannot multiply for free.
const SUBSCHEMA_BYTES: usize = 64;
const MAX_DEPTH: usize = 32;

/// The fields of an object schema, in the schema's order. Every declared property is written, required or not.
pub fn fields_of(schema: &Value) -> Result<Vec<Field>> {
    let mut reader = Reader { root: schema, bytes: 0, depth: 0 };
    let (mut keywords, mut path) = (keywords_of(schema, "#")?, "#");
    for _ in 0..MAX_DEPTH {
        let Some(reference) = keywords.get("$ref") else { return reader.fields(keywords, path) };
        if let Some((keyword, _)) = constraints(keywords, path).find(|(keyword, _)| *keyword != "$ref") {
            bail!(fault(keyword, path, "cannot stand beside the answer's `$ref`; move it into the definition"));
        }
        let (target, target_path) = reader.resolve(reference, path)?;
        (keywords, path) = (keywords_of(target, target_path)?, target_path);
    }
    Err(too_deep(path))
}

/// What a subschema allows, and what it says about that.
struct Reading {
    values: ValueSet,
    descriptions: Vec<String>,
}

struct Reader<'a> {
    root: &'a Value,
    bytes: usize,
    depth: usize,
}

impl<'a> Reader<'a> {
    fn fields(&mut self, keywords: &Map<String, Value>, path: &str) -> Result<Vec<Field>> {
        let properties = keywords.get("properties").and_then(Value::as_object);
        for (keyword, argument) in constraints(keywords, path) {
            check_object_keyword(keyword, argument, properties, path)?;
        }
        let properties = properties.filter(|properties| !properties.is_empty());
        let properties = properties.ok_or_else(|| fault("properties", path, "names no field; declare at least one"))?;
        ensure!(
            properties.len() <= MAX_FIELDS,
            fault(
                "properties",
                path,
                &format!("has {} fields, and the limit is {MAX_FIELDS}; use fewer", properties.len())
            )
        );
        let path_of = |name: &str| format!("{path}/properties/{}", name.replace('~', "~0").replace('/', "~1"));
        properties.iter().map(|(name, schema)| self.field(name, schema, &path_of(name))).collect()
    }

    fn field(&mut self, name: &str, schema: &Value, path: &str) -> Result<Field> {
        let Reading { values, descriptions } = self.read(schema, path)?;
        if let Some(open) = values.open_types.first() {
            bail!(fault("type", path, &format!("allows any {open}; list the field's values in an `enum`")));
        }
        ensure!(
            !values.listed.is_empty(),
            "no value satisfies the schema at {}; give it a value on which its keywords agree",
            path.escape_debug()
        );
        check_value_count(values.listed.len(), path)?;
        let description = (!descriptions.is_empty()).then(|| descriptions.join("; "));
        Ok(Field { name: name.to_owned(), description, values: values.listed })
    }

    fn read(&mut self, schema: &Value, path: &str) -> Result<Reading> {
        self.charge(SUBSCHEMA_BYTES, path)?;
        if let Value::Bool(allowed) = schema {
            let values = if *allowed { ValueSet::everything() } else { ValueSet::default() };
            return Ok(Reading { values, descriptions: Vec::new() });
        }
        let keywords = keywords_of(schema, path)?;
        ensure!(self.depth < MAX_DEPTH, too_deep(path));
        self.depth += 1;
        let own = keywords.get("description").and_then(Value::as_str);
        self.charge(own.map_or(0, str::len), path)?;
        let mut descriptions: Vec<String> = own.map(str::to_owned).into_iter().collect();
        let values = if keywords.contains_key("properties") {
            self.nested_objects(keywords, path, &mut descriptions)?
        } else {
            let mut ordered: Vec<_> = constraints(keywords, path).collect();
            // `type` goes last, so that the values keep the order in which the author listed them.
            ordered.sort_by_key(|(keyword, _)| *keyword == "type");
            let sets =
                ordered.into_iter().map(|(keyword, argument)| self.apply(keyword, argument, path, &mut descriptions));
            intersection(sets.collect::<Result<_>>()?)
        };
        self.depth -= 1;
        Ok(Reading { values, descriptions })
    }

    /// The values that one keyword allows.
    fn apply(
        &mut self,
        keyword: &str,
        argument: &Value,
        path: &str,
        descriptions: &mut Vec<String>,
    ) -> Result<ValueSet> {
        let list = || argument.as_array().ok_or_else(|| fault(keyword, path, "is not a list; write it as [...]"));
        match keyword {
            "const" => self.listed(std::slice::from_ref(argument), keyword, path),
            "enum" => self.listed(list()?, keyword, path),
            "type" => of_types(argument, path),
            "$ref" => {
                let (target, target_path) = self.resolve(argument, path)?;
                let reading = self.read(target, target_path)?;
                descriptions.extend(reading.descriptions);
                Ok(reading.values)
            }
            "anyOf" | "oneOf" | "allOf" => {
                let mut branches = Vec::new();
                for (index, branch) in list()?.iter().enumerate() {
                    let reading = self.read(branch, &format!("{path}/{keyword}/{index}"))?;
                    descriptions.extend(reading.descriptions.into_iter().map(
                        |text| match &reading.values.listed[..] {
                            [only] if reading.values.open_types.is_empty() => format!("{only}: {text}"),
                            _ => text,
                        },
                    ));
                    branches.push(reading.values);
                }
                match keyword {
                    "anyOf" => Ok(ValueSet::union(branches)),
                    "allOf" => Ok(intersection(branches)),
                    _ => exactly_one(branches, path),
                }
            }
            _ => Err(unsupported(keyword, path)),
        }
    }

    fn listed(&mut self, values: &[Value], keyword: &str, path: &str) -> Result<ValueSet> {
        check_value_count(values.len(), path)?;
        for value in values {
            self.charge(value.to_string().len(), path)?;
            let advice = "has a number that 64 bits do not hold exactly; write it as a string";
            ensure!(!is_rounded(value), fault(keyword, path, advice));
        }
        Ok(ValueSet::of(values.iter().cloned()))
    }

    /// An object inside the answer is one field, whose values are all the combinations of its own fields.
    fn nested_objects(
        &mut self,
        keywords: &Map<String, Value>,
        path: &str,
        descriptions: &mut Vec<String>,
    ) -> Result<ValueSet> {
        let fields = self.fields(keywords, path)?;
        let count = fields.iter().fold(1_usize, |count, field| count.saturating_mul(field.values.len()));
        check_value_count(count, path)?;
        for field in &fields {
            let bytes: usize = field.values.iter().map(|value| field.name.len() + value.to_string().len()).sum();
            self.charge((bytes + SUBSCHEMA_BYTES * field.values.len()) * (count / field.values.len()), path)?;
            descriptions.extend(field.description.iter().map(|text| format!("{}: {text}", field.name)));
        }
        let combination = |index: usize| {
            let mut stride = count;
            let members = fields.iter().map(|field| {
                stride /= field.values.len();
                (field.name.clone(), field.values[index / stride % field.values.len()].clone())
            });
            Value::Object(members.collect())
        };
        let nullable =
            keywords.get("type").and_then(Value::as_array).is_some_and(|names| names.contains(&"null".into()));
        Ok(ValueSet::of((0..count).map(combination).chain(nullable.then_some(Value::Null))))
    }

    /// The target of a `$ref` and its path. Only the schema itself is searched.
    fn resolve<'r>(&self, reference: &'r Value, path: &str) -> Result<(&'a Value, &'r str)> {
        let found = reference.as_str().and_then(|text| Some((self.root.pointer(text.strip_prefix('#')?)?, text)));
        let advice =
            format!("is {reference}, which is not in this schema; put it in `$defs` and write \"#/$defs/NAME\"");
        found.ok_or_else(|| fault("$ref", path, &advice))
    }

    fn charge(&mut self, bytes: usize, path: &str) -> Result<()> {
        self.bytes += bytes;
        ensure!(
            self.bytes <= MAX_BYTES,
            "written out, the schema passes the limit of {} MiB at {}; use fewer or shorter values",
            MAX_BYTES >> 20,
            path.escape_debug()
        );
        Ok(())
    }
}

fn intersection(sets: Vec<ValueSet>) -> ValueSet {
    sets.into_iter().reduce(|all, set| all.intersection(&set)).unwrap_or_else(ValueSet::everything)
}

fn exactly_one(branches: Vec<ValueSet>, path: &str) -> Result<ValueSet> {
    let all_listed = branches.iter().all(|branch| branch.open_types.is_empty());
    ensure!(
        all_listed,
        fault("oneOf", path, "has a branch with endlessly many values; give each an `enum` or `const`")
    );
    // A branch with `properties` also accepts objects that it does not list, so an overlap could go unseen.
    let with_objects = branches.iter().filter(|branch| branch.listed.iter().any(Value::is_object)).count();
    ensure!(with_objects <= 1, fault("oneOf", path, "has objects in several branches, which may overlap; use `anyOf`"));
    Ok(ValueSet::listed_once(branches))
}

/// An integer past 64 bits is parsed as a float, and would be written with other digits than its author's.
fn is_rounded(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.is_f64() && number.as_f64().is_some_and(|real| real.abs() >= i64::MAX as f64),
        Value::Array(items) => items.iter().any(is_rounded),
        Value::Object(members) => members.values().any(is_rounded),
        _ => false,
    }
}

fn check_value_count(count: usize, path: &str) -> Result<()> {
    ensure!(
        count <= MAX_VALUES,
        "the field at {} has {count} values, and the limit is {MAX_VALUES}; split it into several fields",
        path.escape_debug()
    );
    Ok(())
}

fn too_deep(path: &str) -> Error {
    let path = path.escape_debug();
    anyhow!(
        "the schema at {path} lies more than {MAX_DEPTH} levels deep; flatten it, and let no `$ref` lead back to itself"
    )
}
