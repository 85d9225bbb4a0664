//! Multiplies `$ref`, `allOf`, `anyOf` and `oneOf` out, until only plain keywords are left.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use llguidance::derivre::Regex;
use serde_json::Value;

use super::node::{Bounds, Id, Node, Types, steps_for};
use super::{fault, shown};
use crate::constraint::budget::Budget;

/// Of references and branches, one inside the other.
const MAX_DEPTH: usize = 32;

/// One way to satisfy some subschemas: a value must pass the plain keywords of all its nodes.
#[derive(Clone, Default)]
pub struct Alternative<'s> {
    pub ids: Vec<Id>,
    pub nodes: Vec<&'s Node>,
    /// Each `oneOf` on the way here, with the branch that was taken. A value must fail the others.
    pub taken: Vec<(&'s Node, usize)>,
}

/// A declared property, and the subschemas that its value must satisfy.
pub struct Member<'s> {
    pub name: &'s str,
    pub schemas: Vec<Id>,
    pub is_required: bool,
}

/// Answers questions about one schema, on one budget.
pub struct Logic<'s> {
    pub nodes: &'s [Node],
    pub budget: Budget,
    expansions: HashMap<Id, Rc<[Alternative<'s>]>>,
    /// For the nodes whose patterns have been tried on a text.
    pub automata: HashMap<Id, Regex>,
}

impl<'s> Alternative<'s> {
    /// The types that a valid value can have.
    pub fn valid_types(&self) -> Types {
        self.nodes.iter().filter_map(|node| node.types).fold(Types::ALL, |all, types| all & types)
    }

    /// The types that are written. `{"pattern": …}` passes any number, but its author wants a string.
    pub fn written_types(&self) -> Types {
        let implied = self.nodes.iter().fold(Types::NONE, |all, node| all | node.implied_types);
        if self.valid_types() == Types::ALL && implied != Types::NONE { implied } else { self.valid_types() }
    }

    pub fn bounds<T: Copy + Ord + Default>(&self, of: impl Fn(&Node) -> Bounds<T>) -> Bounds<T> {
        self.nodes.iter().fold(Bounds::default(), |all, node| all.and(of(node)))
    }

    /// One subschema from each node that has one, none twice.
    pub fn schemas(&self, of: impl Fn(&Node) -> Option<Id>) -> Vec<Id> {
        let mut seen = HashSet::new();
        self.nodes.iter().filter_map(|node| of(node)).filter(|&id| seen.insert(id)).collect()
    }

    pub fn is_grounded(&self) -> bool {
        self.nodes.iter().any(|node| node.from_ticket)
    }

    /// The path of the last node that has some keyword.
    pub fn path_of(&self, has_keyword: impl Fn(&Node) -> bool) -> &'s str {
        self.nodes.iter().rfind(|node| has_keyword(node)).map_or("#", |node| &node.path)
    }

    /// The branches that a value must fail, each with the node whose `oneOf` it is in.
    pub fn rivals(&self) -> impl Iterator<Item = (&'s Node, Id)> {
        self.taken.iter().flat_map(|&(owner, taken)| {
            let branches = owner.one_of.iter().flatten().enumerate();
            branches.filter(move |&(index, _)| index != taken).map(move |(_, &rival)| (owner, rival))
        })
    }
}

impl<'s> Logic<'s> {
    pub fn new(nodes: &'s [Node]) -> Self {
        Self { nodes, budget: Budget::default(), expansions: HashMap::new(), automata: HashMap::new() }
    }

    /// The ways to satisfy all of these subschemas at once. With none, any value will do.
    pub fn alternatives(&mut self, schemas: &[Id]) -> Result<Vec<Alternative<'s>>> {
        schemas.iter().try_fold(vec![Alternative::default()], |all, &id| {
            let expansion = self.expand(id, 0)?;
            self.product(&all, &expansion)
        })
    }

    pub fn check_depth(&self, id: Id, depth: usize) -> Result<()> {
        ensure!(
            depth < MAX_DEPTH,
            "the schema at {} lies past the limit of {MAX_DEPTH} references and branches deep; flatten it, and let no \
             `$ref` lead back to itself except through a property or an item",
            shown(&self.nodes[id].path)
        );
        Ok(())
    }

    fn expand(&mut self, id: Id, depth: usize) -> Result<Rc<[Alternative<'s>]>> {
        if let Some(known) = self.expansions.get(&id) {
            return Ok(known.clone());
        }
        self.check_depth(id, depth)?;
        let node = &self.nodes[id];
        let mut all = vec![Alternative { ids: vec![id], nodes: vec![node], taken: Vec::new() }];
        for &part in &node.all_of {
            let part = self.expand(part, depth + 1)?;
            all = self.product(&all, &part)?;
        }
        for (branches, is_exclusive) in [(&node.any_of, false), (&node.one_of, true)] {
            let Some(branches) = branches else { continue };
            let mut union = Vec::new();
            for (index, &branch) in branches.iter().enumerate() {
                let choice = Alternative {
                    taken: Vec::from_iter(is_exclusive.then_some((node, index))),
                    ..Alternative::default()
                };
                let branch = self.expand(branch, depth + 1)?;
                union.extend(self.product(&[choice], &branch)?);
            }
            all = self.product(&all, &union)?;
        }
        Ok(self.expansions.entry(id).or_insert(all.into()).clone())
    }

    fn product(&self, these: &[Alternative<'s>], those: &[Alternative<'s>]) -> Result<Vec<Alternative<'s>>> {
        let mut all = Vec::new();
        for (this, that) in these.iter().flat_map(|this| those.iter().map(move |that| (this, that))) {
            self.budget.spend(6 + this.ids.len() + that.ids.len() + this.taken.len() + that.taken.len())?;
            let both = Alternative {
                ids: [&this.ids[..], &that.ids].concat(),
                nodes: [&this.nodes[..], &that.nodes].concat(),
                taken: [&this.taken[..], &that.taken].concat(),
            };
            all.extend((both.valid_types() != Types::NONE).then_some(both));
        }
        Ok(all)
    }

    /// What an alternative writes: some values by name, and all that passes its keywords of some types.
    pub fn split(&mut self, alternative: &Alternative<'s>) -> Result<(Vec<Value>, Types)> {
        let types = alternative.written_types();
        let literals = [true.into(), false.into(), Value::Null];
        let (candidates, open): (Vec<&Value>, _) = match alternative.nodes.iter().find_map(|node| node.listed.as_ref())
        {
            Some(listed) => (listed.values.iter().collect(), Types::NONE),
            None => (literals.iter().filter(|value| types.has(Types::of(value))).collect(), types & Types::OPEN),
        };
        let mut values = Vec::new();
        for value in candidates {
            self.budget.spend(steps_for(value) / 2)?;
            values.extend(self.fits(alternative, value)?.then(|| value.clone()));
        }
        Ok((values, open))
    }

    /// The only properties that an object writes, in order; `None` if it declares none, and so takes any keys.
    pub fn members(&mut self, alternative: &Alternative<'s>) -> Result<Option<Vec<Member<'s>>>> {
        let nodes = &alternative.nodes;
        let mut names: Vec<&String> = nodes.iter().flat_map(|node| node.declared.iter().flatten()).collect();
        let required: Vec<&String> = nodes.iter().flat_map(|node| &node.required).collect();
        self.budget.spend(names.iter().chain(&required).map(|name| (2 + name.len() / 64) * (1 + nodes.len())).sum())?;
        if names.is_empty() && required.is_empty() {
            let is_closed = nodes.iter().any(|node| node.declared.is_some() && node.other_properties.is_none());
            return Ok(is_closed.then(Vec::new));
        } else if names.is_empty() {
            names.clone_from(&required);
        }
        let mut unwritten: HashSet<&String> = names.iter().copied().collect();
        if let Some(&name) = required.iter().find(|name| !unwritten.contains(*name)) {
            let advice = format!("names {name:.80?}, which is not in `properties`; declare it or remove it");
            bail!(fault("required", alternative.path_of(|node| node.required.contains(name)), &advice));
        }
        let (required, key_schemas) =
            (HashSet::<_>::from_iter(required), alternative.schemas(|node| node.property_names));
        let mut members = Vec::new();
        for name in names.into_iter().filter(|name| unwritten.remove(name)) {
            if !self.admits_all(&key_schemas, &name.as_str().into(), 0)? {
                let advice = format!("forbids the declared key {name:.80?}; remove one of them");
                bail!(fault("propertyNames", alternative.path_of(|node| node.property_names.is_some()), &advice));
            }
            let schemas = alternative.schemas(|node| node.property(name));
            // Pydantic leaves a tag with a default out of `required`, though nothing else tells the branches apart.
            let is_tag = !alternative.taken.is_empty() && schemas.iter().any(|&id| self.nodes[id].listed.is_some());
            members.push(Member { name, schemas, is_required: is_tag || required.contains(name) });
        }
        Ok(Some(members))
    }
}
