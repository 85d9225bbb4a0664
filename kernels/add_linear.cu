// x += W input: a projection, added straight into the residual stream.
// Launch, requirements and bounds are those of product.cuh. A column is an output.
#include "product.cuh"

struct AddLinear {
    Shape shape;
    const bf16* activations;  // [lines, depth]
    Matrix matrix;            // [columns, depth]
    float* x;                 // [lines, columns]

    __device__ const bf16* input(uint32_t line) const { return activations + size_t(line) * shape.depth; }
    __device__ WeightRow weights(uint32_t column) const { return matrix.row(column); }

    __device__ void finish(uint32_t line, uint32_t column, float8 sums) const {
        float* out = x + size_t(line) * shape.columns + column;
        store8(out, load8(out) + sums);
    }
};

PRODUCT_KERNELS(add_linear, AddLinear)
