//! `oneOf`. A grammar can only offer a choice, which is enough where nothing that one branch writes is valid in another.
//! That is proved here, by types, ranges or a tag, or else the schema is refused.

use anyhow::{Result, bail};

use super::logic::{Alternative, Logic};
use super::node::{Id, Types};
use super::{fault, shown};

/// How far inside nested objects a tag is looked for.
const MAX_TAG_DEPTH: usize = 3;

impl<'s> Logic<'s> {
    /// For the values of the `open` types; listed ones are tried one by one.
    pub fn check_rivals(&mut self, alternative: &Alternative<'s>, open: Types) -> Result<()> {
        if open == Types::NONE {
            return Ok(());
        }
        for (owner, rival) in alternative.rivals() {
            if !self.stays_out_of(alternative, open, &[rival], 0)? {
                let rival = shown(&self.nodes[rival].path);
                let advice = format!("has a branch that may overlap {rival}; give each a `const` tag, or use `anyOf`");
                bail!(fault("oneOf", &owner.path, &advice));
            }
        }
        Ok(())
    }

    fn stays_out_of(&mut self, ours: &Alternative<'s>, open: Types, schemas: &[Id], depth: usize) -> Result<bool> {
        for theirs in self.alternatives(schemas)? {
            let mut shared = open & theirs.valid_types();
            if let Some(listed) = theirs.nodes.iter().find_map(|node| node.listed.as_ref()) {
                let plain = Alternative { taken: Vec::new(), ..ours.clone() };
                let mut met = Types::NONE;
                for value in &listed.values {
                    met = met | if self.fits(&plain, value)? { Types::of(value) } else { Types::NONE };
                }
                shared = shared & met;
            }
            let is_apart = (!shared.has(Types::NUMBER)
                || ours.bounds(|n| n.range).and(theirs.bounds(|n| n.range)).is_empty())
                && (!shared.has(Types::STRING)
                    || ours.bounds(|n| n.length).and(theirs.bounds(|n| n.length)).is_empty())
                && !shared.has(Types::ARRAY)
                && (!shared.has(Types::OBJECT) || self.has_tag(ours, &theirs, depth)?);
            if !is_apart {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether some key tells every object that we write from every object that they accept.
    fn has_tag(&mut self, ours: &Alternative<'s>, theirs: &Alternative<'s>, depth: usize) -> Result<bool> {
        let Some(members) = self.members(ours)?.filter(|_| depth < MAX_TAG_DEPTH) else { return Ok(false) };
        let they_require: Vec<&str> = theirs.nodes.iter().flat_map(|node| &node.required).map(String::as_str).collect();
        self.budget.spend(they_require.len() * members.len() / 8)?;
        if they_require.iter().any(|&name| members.iter().all(|member| member.name != name)) {
            return Ok(true);
        }
        for member in members.iter().filter(|member| member.is_required || they_require.contains(&member.name)) {
            if self.never_writes_valid(
                &member.schemas,
                &theirs.schemas(|node| node.property(member.name)),
                depth + 1,
            )? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn never_writes_valid(&mut self, ours: &[Id], theirs: &[Id], depth: usize) -> Result<bool> {
        for alternative in self.alternatives(ours)? {
            let (values, open) = self.split(&alternative)?;
            for value in &values {
                if self.admits_all(theirs, value, 0)? {
                    return Ok(false);
                }
            }
            if open != Types::NONE && !self.stays_out_of(&alternative, open, theirs, depth)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
