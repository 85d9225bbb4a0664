//! A kernel, decoded.

use super::{Block, Mask, Slot, Warp};

/// What a lane did wrong.
pub struct Fault {
    pub lane: usize,
    pub problem: String,
}

impl Fault {
    #[cold]
    pub fn new(lane: usize, problem: impl Into<String>) -> Self {
        Self { lane, problem: problem.into() }
    }

    /// A fault of several lanes, blamed on the first.
    pub fn of(mask: Mask, problem: impl Into<String>) -> Self {
        Self::new(mask.trailing_zeros() as usize, problem)
    }
}

/// Carries out one instruction for the lanes in a mask.
pub type Operation = Box<dyn Fn(&mut Warp, &mut Block, Mask) -> Result<(), Fault> + Send + Sync>;

pub struct Program {
    pub instructions: Vec<Instruction>,
    pub slots: usize,
    /// Literals and special registers have rows like any register, so every operand is read the same way.
    pub constants: Vec<(Slot, u64)>,
    pub specials: Vec<(Slot, Special)>,
}

/// A register that the launch sets. The number is an axis.
#[derive(Clone, Copy)]
pub enum Special {
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
}

pub struct Instruction {
    /// A predicate, and the value at which it lets a lane through.
    pub guard: Option<(Slot, bool)>,
    pub action: Action,
    pub text: String,
}

pub enum Action {
    Run(Operation),
    /// Runs once all the lanes named in the `members` register have arrived.
    Together {
        members: Slot,
        operation: Operation,
    },
    Branch(usize),
    Barrier(Option<Poll>),
    Exit,
}

/// The count that `__syncthreads_or` and its kin take at a barrier.
#[derive(Clone, Copy)]
pub struct Poll {
    pub vote: Slot,
    pub result: Slot,
    /// From the threads that voted yes and all that voted.
    pub outcome: fn(u32, u32) -> u32,
}

/// Boxes `body`, compiled for the widest vectors that this processor has. It must be `#[inline(always)]`.
pub fn vectorised(
    body: impl Fn(&mut Warp, &mut Block, Mask) -> Result<(), Fault> + Send + Sync + 'static,
) -> Operation {
    macro_rules! try_features {
        ($($feature:tt),*) => {
            #[cfg(target_arch = "x86_64")]
            if $(is_x86_feature_detected!($feature))&&* {
                $(#[target_feature(enable = $feature)])*
                fn compiled(body: impl Fn(&mut Warp, &mut Block, Mask) -> Result<(), Fault> + Send + Sync + 'static) -> Operation {
                    // A closure takes the target features of the function that it is written in.
                    Box::new(move |warp, block, mask| body(warp, block, mask))
                }
                // SAFETY: the processor has the features, as just checked.
                return unsafe { compiled(body) };
            }
        };
    }
    try_features!("avx512f", "avx512bw", "avx512dq", "avx512vl", "bmi1", "bmi2");
    try_features!("avx2", "fma", "bmi1", "bmi2");
    Box::new(body)
}
