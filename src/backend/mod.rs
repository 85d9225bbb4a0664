//! What a device must do for the forward pass. Only the back ends know a device.

mod batch;
mod bitmask;
mod blocks;
mod device;
mod draw;
mod dtype;
mod fitted;
mod mask_store;
mod operands;
mod outcome;

pub mod cpu;
pub mod cuda;

use anyhow::Result;
use half::bf16;

pub use batch::{Batch, Limits, MaskId, PAGE_SLOTS, PageCopy, Read, Row, Scoring, Span};
pub use bitmask::Bitmask;
pub use blocks::Block;
pub use device::{Device, DeviceChoice, DeviceKind};
pub use draw::{Draw, Logprobs, MAX_LISTED};
pub use dtype::{Dtype, Format};
pub use fitted::{FittedOps, FittedWeights, Line, LineShape, SHARED_BLOCKS, Subject, Tap};
pub use operands::{CacheShape, Element, Extent, HEAD_SIZES, Heads, Norm, Projection, Qkv, Tensor, WIDTH_MULTIPLE};
pub use outcome::{Description, Fault, Launch, Op, Outcome, Pick};

/// A device's memory and its fused operations.
///
/// Operations are called only inside [`Backend::run`]. They take every count and position from the staged batch,
/// allocate nothing, and touch only the lines of a buffer that the batch uses. Weights and the inputs of a matrix
/// product are bf16, keys and values are f16, and every sum is f32.
pub trait Backend: Sized + Send + 'static {
    /// A matrix `[outputs, inputs]`, laid out as the back end likes.
    type Weight: Send;
    /// A constant list of f32: a bias, a norm's gains, the RoPE table.
    type Vector: Send;
    /// Activations, `[lines, width]`.
    type Buffer<T: Element>: Send;
    /// Every layer's keys and values, in pages of [`PAGE_SLOTS`] slots.
    type Cache: Send;
    /// The device's copy of a [`Batch`], with the masks that it names and room for its picks.
    type Staged: Send;

    fn describe(&self) -> Description;

    /// Copies a matrix to the device, rounding f16 and f32 to bf16; a quantised one stays quantised. Its width is a
    /// multiple of [`WIDTH_MULTIPLE`].
    fn weight(&self, tensor: &Tensor) -> Result<Self::Weight>;
    fn vector(&self, values: &[f32]) -> Result<Self::Vector>;
    /// A buffer with room for the largest batch within `limits`.
    fn buffer<T: Element>(&self, limits: &Limits, extent: Extent, width: usize) -> Result<Self::Buffer<T>>;
    fn cache(&self, shape: &CacheShape) -> Result<Self::Cache>;
    fn staged(&self, limits: &Limits) -> Result<Self::Staged>;
    /// Puts a mask on the device until it is removed, after which its id may be given to another.
    fn add_mask(&self, staged: &mut Self::Staged, mask: &Bitmask) -> Result<MaskId>;
    fn remove_mask(&self, staged: &mut Self::Staged, mask: MaskId);

    /// Fills a buffer's first lines from row-major `values`.
    fn upload<T: Element>(&self, buffer: &mut Self::Buffer<T>, values: &[T]) -> Result<()>;
    /// A buffer's first `lines`, row-major.
    fn download<T: Element>(&self, buffer: &Self::Buffer<T>, lines: usize) -> Result<Vec<T>>;

    /// One pass: stages `batch`, executes the operations that `pass` calls, waits, and returns the picks if `pass`
    /// called [`Backend::pick`]. With [`Launch::Replay`], a recording may be executed in place of `pass`.
    fn run(
        &self,
        staged: &mut Self::Staged,
        batch: &Batch,
        launch: Launch,
        pass: &mut dyn FnMut(&mut Self::Staged) -> Result<()>,
    ) -> Result<Outcome>;

    /// Carries out the batch's page copies, in every layer.
    fn copy_pages(&self, cache: &mut Self::Cache, batch: &Self::Staged) -> Result<()>;

    /// `x[row] = table[token of row]`
    fn embed(&self, x: &mut Self::Buffer<f32>, table: &Self::Weight, batch: &Self::Staged) -> Result<()>;

    /// `normed = x / sqrt(mean(x²) + epsilon) ⊙ gains`
    fn rms_norm(
        &self,
        normed: &mut Self::Buffer<bf16>,
        x: &Self::Buffer<f32>,
        norm: &Norm<Self>,
        batch: &Self::Staged,
    ) -> Result<()>;

    /// `q = RoPE(Norm(Wq n + bq))`, `k = RoPE(Norm(Wk n + bk))` and `v = Wv n + bv`, with Norm and RoPE applied to
    /// each head. Keys and values go to the rows' slots in the cache. Queries are only for [`Backend::attend`] to
    /// read, so the back end may keep them in any form.
    ///
    /// `rope` is `[positions, head size]`: the cosines of a position's angles, then their sines. Angle `j` turns
    /// dimension `j` with dimension `j + head size / 2`.
    #[expect(clippy::too_many_arguments, reason = "the operands of one fused kernel")]
    fn project_qkv(
        &self,
        queries: &mut Self::Buffer<f32>,
        cache: &mut Self::Cache,
        layer: usize,
        normed: &Self::Buffer<bf16>,
        qkv: &Qkv<Self>,
        rope: &Self::Vector,
        batch: &Self::Staged,
    ) -> Result<()>;

    /// `attended = softmax(q Kᵀ / sqrt(head size)) V` for each head, over the entries that each row
    /// [sees](Span::sees). What other sequences left in the cache, even a NaN, has no effect.
    fn attend(
        &self,
        attended: &mut Self::Buffer<bf16>,
        queries: &Self::Buffer<f32>,
        cache: &Self::Cache,
        layer: usize,
        batch: &Self::Staged,
    ) -> Result<()>;

    /// `x += W input`
    fn add_linear(
        &self,
        x: &mut Self::Buffer<f32>,
        input: &Self::Buffer<bf16>,
        weight: &Self::Weight,
        batch: &Self::Staged,
    ) -> Result<()>;

    /// `gated = SiLU(Wgate n) ⊙ Wup n`
    fn swiglu(
        &self,
        gated: &mut Self::Buffer<bf16>,
        normed: &Self::Buffer<bf16>,
        gate: &Self::Weight,
        up: &Self::Weight,
        batch: &Self::Staged,
    ) -> Result<()>;

    /// `reads[i] = rows[row of read i]`, from a buffer of [`Extent::Rows`] to one of [`Extent::Reads`].
    fn gather_reads<T: Element>(
        &self,
        reads: &mut Self::Buffer<T>,
        rows: &Self::Buffer<T>,
        batch: &Self::Staged,
    ) -> Result<()>;

    /// The masked argmax: for read `i`, the id that its mask allows with the highest `head[id] · normed[i]`.
    /// Ties go to the lowest id, and [`Fault`] lists the cases that have no answer. A [`Draw`] samples instead.
    fn pick(&self, normed: &Self::Buffer<bf16>, head: &Self::Weight, batch: &mut Self::Staged) -> Result<()>;

    /// Reads through far more memory than the device's caches hold, which leaves them cold.
    /// Returns the bytes read a second, or `None` on a device that does not [keep time](Description::keeps_time).
    fn sweep_memory(&self, staged: &mut Self::Staged) -> Result<Option<f64>>;
}
