//! Where the forward pass gets its tensors.

use anyhow::Result;

use crate::backend::{Dtype, Tensor};

/// Tensors go by their Hugging Face names.
pub trait Weights: Send + Sync {
    /// The type of a matrix that is quantised, found without reading it.
    fn quantised_as(&self, name: &str, columns: usize) -> Option<Dtype>;

    /// Lends a tensor, which must have this shape. A vector has one row.
    fn with_tensor(
        &self,
        name: &str,
        rows: usize,
        columns: usize,
        use_it: &mut dyn FnMut(&Tensor) -> Result<()>,
    ) -> Result<()>;
}
