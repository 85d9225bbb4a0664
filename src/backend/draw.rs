//! Sampling, as every back end does it on a read's allowed scores.
//!
//! 1. A token's weight is `exp((score - highest) / temperature)` in units of 2⁻³¹. Whole numbers sum alike in any
//!    order, so threads cannot change the result.
//! 2. Top-k keeps the `top_k` heaviest, and top-p then the fewest that hold `top_p` of what is left. A token as heavy
//!    as one that is kept is kept too.
//! 3. With the kept weights end to end, lowest id first, the pick is the token at the share `random / 2³²`.

/// The most tokens that a read can list beside its pick.
pub const MAX_LISTED: usize = 20;

/// What a read asks for beyond the masked argmax.
#[derive(Clone, Copy, Debug)]
pub struct Draw {
    /// At 0 the pick stays the argmax.
    pub temperature: f32,
    /// 0 keeps all.
    pub top_k: u32,
    /// 1 keeps all.
    pub top_p: f32,
    pub random: u32,
    /// Asks for [`Logprobs`], with this many of the likeliest tokens: up to [`MAX_LISTED`].
    pub listed: Option<usize>,
}

/// From the softmax over the allowed tokens, before temperature, top-k and top-p.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Logprobs {
    pub chosen: f32,
    /// Likeliest first, and among equals the lowest id.
    pub top: Vec<(u32, f32)>,
}
