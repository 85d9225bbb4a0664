//! Decodes a kernel once, into closures that each run one instruction for a whole warp.

mod access;
mod collective;
mod compare;
mod convert;
mod decoder;
mod float;
mod integer;
mod names;

use std::collections::HashMap;

use crate::machine::{Action, Fault, Instruction, Operation, Program, Slot};
use crate::ptx::{Kernel, Parts, Statement, statements};
use crate::settings::SETTINGS;
use decoder::{Decoder, Type};
use names::Names;

pub fn decode(kernel: &Kernel) -> Program {
    let labels = labels(kernel);
    let miscalculates = SETTINGS.miscalculate.as_ref().is_some_and(|name| kernel.name.contains(name));
    let mut names = Names::new(kernel);
    let mut instructions = Vec::new();
    // A kernel may end without `ret`.
    for statement in statements(&kernel.body).chain([Statement::Instruction("ret")]) {
        match statement {
            Statement::Open => names.open_scope(),
            Statement::Close => names.close_scope(),
            Statement::Label(_) => {}
            Statement::Directive(text) => text.strip_prefix(".reg").into_iter().for_each(|rest| names.declare(rest)),
            Statement::Instruction(source) => {
                let mut decoder = Decoder { parts: Parts::of(source), names: &mut names };
                let (guard, action) = guarded_action(&mut decoder, &labels, miscalculates)
                    .unwrap_or_else(|| (None, fail("unknown instruction")));
                let text = source.split_whitespace().collect::<Vec<_>>().join(" ");
                instructions.push(Instruction { guard, action, text });
            }
        }
    }
    let constants = names.constants.into_iter().map(|(value, slot)| (slot, value)).collect();
    Program { instructions, slots: names.slots, constants, specials: names.specials }
}

/// The instruction that each label stands before.
fn labels(kernel: &Kernel) -> HashMap<&str, usize> {
    let (mut labels, mut instructions) = (HashMap::new(), 0);
    for statement in statements(&kernel.body) {
        match statement {
            Statement::Label(name) => _ = labels.insert(name, instructions),
            Statement::Instruction(_) => instructions += 1,
            _ => {}
        }
    }
    labels
}

fn fail(problem: &'static str) -> Action {
    Action::Run(Box::new(move |_, _, mask| Err(Fault::of(mask, problem))))
}

fn guarded_action(
    decoder: &mut Decoder,
    labels: &HashMap<&str, usize>,
    miscalculates: bool,
) -> Option<(Option<(Slot, bool)>, Action)> {
    let guard = match decoder.parts.guard {
        Some(guard) => Some((decoder.names.resolve(guard.trim_start_matches('!'))?.slot, !guard.starts_with('!'))),
        None => None,
    };
    let Parts { name, modifiers, .. } = &decoder.parts;
    let is_wrong = miscalculates && ["add", "mul", "fma", "mma"].contains(name) && modifiers.contains(&"f32");
    let mut action = action(decoder, labels).filter(|_| decoder.parts.modifiers.is_empty())?;
    if is_wrong && let Action::Run(operation) | Action::Together { operation, .. } = &mut action {
        spoil(operation, decoder.registers(0)?[0].slot);
    }
    Some((guard, action))
}

fn action(decoder: &mut Decoder, labels: &HashMap<&str, usize>) -> Option<Action> {
    match decoder.parts.name {
        "bra" => {
            decoder.has("uni");
            Some(Action::Branch(*labels.get(decoder.parts.operands.first()?)?))
        }
        "ret" | "exit" => Some(Action::Exit),
        "trap" => Some(fail("the kernel trapped")),
        "ld" | "st" | "cp" | "atom" | "red" | "cvta" | "membar" | "fence" | "prefetch" => access::decode(decoder),
        "bar" | "barrier" | "shfl" | "vote" | "redux" | "activemask" | "mma" | "ldmatrix" | "movmatrix" => {
            collective::decode(decoder)
        }
        "setp" => compare::decode(decoder),
        "mov" | "selp" | "cvt" => convert::decode(decoder),
        _ => match decoder.take_type()? {
            kind @ (Type::F32 | Type::Half { .. }) => float::decode(decoder, kind),
            kind => integer::decode(decoder, kind),
        },
    }
}

/// Makes an f32 result a sixteenth too large.
fn spoil(operation: &mut Operation, result: Slot) {
    let correct = std::mem::replace(operation, Box::new(|_, _, _| Ok(())));
    *operation = Box::new(move |warp, block, mask| {
        correct(warp, block, mask)?;
        let values = warp.registers.read::<f32>(result);
        warp.registers.write(result, mask, values.map(|value| value * 1.0625));
        Ok(())
    });
}
