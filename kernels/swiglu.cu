// gated = SiLU(Wgate n) ⊙ Wup n: both products in one launch, and neither is written to memory.
// Launch, requirements and bounds are those of product.cuh. Eight columns are four rows of Wgate, then the same of Wup.
#include "product.cuh"

__device__ inline float silu(float x) { return __fdividef(x, 1.0f + __expf(-x)); }

struct Swiglu {
    Shape shape;
    const bf16* normed;  // [lines, depth]
    Matrix gate;         // [columns / 2, depth]
    Matrix up;           // [columns / 2, depth]
    bf16* gated;         // [lines, columns / 2]

    __device__ const bf16* input(uint32_t line) const { return normed + size_t(line) * shape.depth; }

    __device__ WeightRow weights(uint32_t column) const {
        const uint32_t row = column / 8 * 4 + column % 4;
        return column % 8 < 4 ? gate.row(row) : up.row(row);
    }

    __device__ void finish(uint32_t line, uint32_t column, float8 sums) const {
        const float4 gates = {silu(sums.low.x), silu(sums.low.y), silu(sums.low.z), silu(sums.low.w)};
        store4(gated + (size_t(line) * shape.columns + column) / 2, gates * sums.high);
    }
};

PRODUCT_KERNELS(swiglu, Swiglu)
