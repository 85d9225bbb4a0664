//! Reads a module's text as far as its kernels' signatures and variables.

pub mod fatbin;
mod statement;

pub use statement::{Parts, Statement, statements};

pub struct Module {
    /// The major version of CUDA that compiled it.
    pub cuda_major: u32,
    /// 80 for `sm_80`.
    pub target: u32,
    pub kernels: Vec<Kernel>,
}

pub struct Kernel {
    pub name: String,
    pub parameters: Layout,
    /// Static shared memory. The dynamic part starts where it ends.
    pub shared: Layout,
    /// One thread's stack.
    pub local: Layout,
    /// From `__launch_bounds__`.
    pub max_threads: Option<usize>,
    pub body: String,
}

/// The variables of one state space, placed in order.
#[derive(Default)]
pub struct Layout {
    pub variables: Vec<Variable>,
    pub bytes: usize,
}

pub struct Variable {
    pub name: String,
    pub offset: usize,
    pub bytes: usize,
}

impl Layout {
    /// Places a declaration such as `.shared .align 16 .b8 tile[4096]`.
    fn place(&mut self, declaration: &str) -> Option<()> {
        let words: Vec<_> = declaration.split_whitespace().collect();
        let (name, count) = words.last()?.split_once('[').unwrap_or((words.last()?, "1]"));
        let count = if count == "]" { 0 } else { count.strip_suffix(']')?.parse().ok()? };
        let kind = words
            .iter()
            .position(|word| word.get(2..).is_some_and(|bits| bits.parse::<u8>().is_ok()) && word.starts_with('.'))?;
        let element = words[kind][2..].parse::<usize>().ok()? / 8;
        // After the type, `.align` describes what a pointer points to.
        let align = after(&words[..kind].join(" "), ".align").map_or(element, |align| align as usize);
        let offset = self.bytes.next_multiple_of(align);
        self.variables.push(Variable { name: name.into(), offset, bytes: element * count });
        self.bytes = offset + element * count;
        Some(())
    }
}

/// The first number after `keyword`.
fn after(text: &str, keyword: &str) -> Option<u32> {
    text.split_once(keyword)?.1.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

impl Module {
    pub fn parse(text: &str) -> Option<Self> {
        let lines: Vec<_> = text.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code)).collect();
        let code = lines.join("\n");
        let mut entries = code.split(".entry ");
        let header = entries.next()?;
        let (mut outside, mut shared, mut kernels) = (header, Vec::new(), Vec::new());
        for entry in entries {
            shared.extend(
                outside.lines().filter_map(|line| line.strip_suffix(';')).filter(|line| line.contains(".shared ")),
            );
            let (kernel, rest) = Kernel::parse(entry, &shared)?;
            kernels.push(kernel);
            outside = rest;
        }
        // PTX 8 came with CUDA 12, and 9 with 13.
        Some(Self { cuda_major: after(header, ".version")? + 4, target: after(header, ".target")?, kernels })
    }
}

impl Kernel {
    /// Also returns the text after the kernel.
    fn parse<'a>(entry: &'a str, module_shared: &[&str]) -> Option<(Self, &'a str)> {
        let (name, rest) = entry.split_once('(')?;
        let (parameters, rest) = rest.split_once(')')?;
        let (attributes, rest) = rest.split_once('{')?;
        let mut depth = 1;
        let end = rest.bytes().position(|byte| {
            depth += i32::from(byte == b'{') - i32::from(byte == b'}');
            depth == 0
        })?;
        let (body, rest) = rest.split_at(end);
        let max_threads = attributes.lines().find_map(|line| line.trim().strip_prefix(".maxntid"));
        let mut kernel = Self {
            name: name.trim().into(),
            parameters: Layout::default(),
            shared: Layout::default(),
            local: Layout::default(),
            max_threads: max_threads
                .map(|sizes| sizes.split(',').flat_map(|size| size.trim().parse::<usize>()).product()),
            body: body.into(),
        };
        for parameter in parameters.split(',').filter(|parameter| !parameter.trim().is_empty()) {
            kernel.parameters.place(parameter)?;
        }
        for statement in statements(body) {
            match statement {
                Statement::Directive(text) if text.starts_with(".shared") => kernel.shared.place(text)?,
                Statement::Directive(text) if text.starts_with(".local") => kernel.local.place(text)?,
                _ => {}
            }
        }
        let is_used = |text: &&str| {
            text.rsplit(' ').next().and_then(|name| name.split('[').next()).is_some_and(|name| body.contains(name))
        };
        let (dynamic, fixed): (Vec<_>, Vec<_>) =
            module_shared.iter().copied().filter(is_used).partition(|text| text.ends_with("[]"));
        for declaration in fixed.into_iter().chain(dynamic) {
            kernel.shared.place(declaration)?;
        }
        Some((kernel, rest))
    }
}
