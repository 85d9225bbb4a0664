//! Gives each register, literal and variable's address a row of the register file.

use std::collections::HashMap;

use crate::machine::{Slot, Special};
use crate::ptx::Kernel;

#[derive(Clone, Copy)]
pub struct Register {
    pub slot: Slot,
    /// It has 64 bits, in two rows.
    pub wide: bool,
}

pub struct Names<'a> {
    kernel: &'a Kernel,
    /// Innermost last.
    scopes: Vec<HashMap<String, Register>>,
    pub constants: HashMap<u64, Slot>,
    pub specials: Vec<(Slot, Special)>,
    pub slots: usize,
}

impl<'a> Names<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        let mut names = Self { kernel, scopes: Vec::new(), constants: HashMap::new(), specials: Vec::new(), slots: 0 };
        names.open_scope();
        // A result that nobody wants.
        names.add("_".into(), true);
        names
    }

    pub fn open_scope(&mut self) {
        self.scopes.push(HashMap::new());
    }

    pub fn close_scope(&mut self) {
        self.scopes.pop();
    }

    fn add(&mut self, name: String, wide: bool) -> Register {
        let register = Register { slot: self.slots, wide };
        self.slots += 1 + usize::from(wide);
        self.scopes.last_mut().expect("a kernel's braces are balanced").insert(name, register);
        register
    }

    /// Takes what follows `.reg`: `.b32 %r<9>` or `.b16 low, high`.
    pub fn declare(&mut self, declaration: &str) {
        let mut words = declaration.split([' ', '\t', ',']).filter(|word| !word.is_empty());
        let wide = words.next().is_some_and(|kind| kind.ends_with("64"));
        for name in words {
            match name.strip_suffix('>').and_then(|name| name.split_once('<')) {
                Some((stem, count)) => {
                    (0..count.parse().unwrap_or(0)).for_each(|n: u32| _ = self.add(format!("{stem}{n}"), wide))
                }
                None => _ = self.add(name.into(), wide),
            }
        }
    }

    pub fn constant(&mut self, value: u64) -> Register {
        let slot = *self.constants.entry(value).or_insert_with(|| {
            self.slots += 2;
            self.slots - 2
        });
        Register { slot, wide: true }
    }

    pub fn resolve(&mut self, operand: &str) -> Option<Register> {
        if let Some(&register) = self.scopes.iter().rev().find_map(|scope| scope.get(operand)) {
            return Some(register);
        }
        if let Some(special) = special(operand) {
            let register = self.add(operand.into(), false);
            self.specials.push((register.slot, special));
            return Some(register);
        }
        let value = literal(operand).or_else(|| self.address_of(operand))?;
        Some(self.constant(value))
    }

    fn address_of(&self, name: &str) -> Option<u64> {
        let Kernel { parameters, shared, local, .. } = self.kernel;
        let mut variables = [parameters, shared, local].into_iter().flat_map(|layout| &layout.variables);
        variables.find(|variable| variable.name == name).map(|variable| variable.offset as u64)
    }
}

fn special(name: &str) -> Option<Special> {
    let axis = |axis| ["x", "y", "z"].iter().position(|&known| known == axis);
    match name.split_once('.').unwrap_or((name, "")) {
        ("%tid", name) => axis(name).map(Special::Thread),
        ("%ntid", name) => axis(name).map(Special::BlockSize),
        ("%ctaid", name) => axis(name).map(Special::Block),
        ("%nctaid", name) => axis(name).map(Special::GridSize),
        ("%laneid", "") => Some(Special::Lane),
        _ => None,
    }
}

/// The bits of `-12`, `0x1FU` or the float `0f3F800000`.
pub fn literal(text: &str) -> Option<u64> {
    if let Some(magnitude) = text.strip_prefix('-') {
        return literal(magnitude).map(u64::wrapping_neg);
    }
    let text = text.trim_end_matches('U');
    match text.split_at_checked(2) {
        Some(("0x" | "0X" | "0f" | "0F", digits)) => u64::from_str_radix(digits, 16).ok(),
        _ if text == "WARP_SZ" => Some(32),
        _ => text.parse().ok(),
    }
}
