//! Splits a kernel's body into statements.

pub enum Statement<'a> {
    /// `{`, which starts a scope for registers and labels.
    Open,
    Close,
    Label(&'a str),
    /// `.reg .b32 %r<9>`, `.shared .align 4 .b8 tile[64]` and the like.
    Directive(&'a str),
    Instruction(&'a str),
}

pub fn statements(mut body: &str) -> impl Iterator<Item = Statement<'_>> {
    std::iter::from_fn(move || {
        body = body.trim_start();
        let word = body.find(|c: char| !c.is_alphanumeric() && !"_$".contains(c))?;
        let (statement, length) = match body.as_bytes()[word] {
            b'{' if word == 0 => (Statement::Open, 0),
            b'}' if word == 0 => (Statement::Close, 0),
            b':' => (Statement::Label(&body[..word]), word),
            b'.' if word == 0 => {
                // Source positions are the one directive that ends with its line.
                let end = body.find(if body.split_whitespace().next() == Some(".loc") { '\n' } else { ';' })?;
                (Statement::Directive(&body[..end]), end)
            }
            _ => {
                let end = body.find(';')?;
                (Statement::Instruction(&body[..end]), end)
            }
        };
        body = &body[length + 1..];
        Some(statement)
    })
}

/// `@!%p1 ld.global.v2.f32 {%f1, %f2}, [%rd1+8]`, in its parts.
pub struct Parts<'a> {
    /// Without its `@`.
    pub guard: Option<&'a str>,
    pub name: &'a str,
    pub modifiers: Vec<&'a str>,
    pub operands: Vec<&'a str>,
}

impl<'a> Parts<'a> {
    pub fn of(instruction: &'a str) -> Self {
        let first_word = |text: &'a str| {
            let text = text.trim();
            text.split_at(text.find(|c: char| c.is_whitespace() || c == '{').unwrap_or(text.len()))
        };
        let (guard, rest) = match instruction.strip_prefix('@').map(first_word) {
            Some((guard, rest)) => (Some(guard), rest),
            None => (None, instruction),
        };
        let (opcode, operands) = first_word(rest);
        let mut modifiers = opcode.split('.');
        let mut in_vector = false;
        let operands = operands.split(|c| {
            in_vector = (in_vector || c == '{') && c != '}';
            c == ',' && !in_vector
        });
        Self {
            guard,
            name: modifiers.next().unwrap_or_default(),
            modifiers: modifiers.collect(),
            operands: operands.map(str::trim).filter(|operand| !operand.is_empty()).collect(),
        }
    }
}
