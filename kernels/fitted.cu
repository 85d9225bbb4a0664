// The features of a fitted head, and their similarities to the examples'. src/backend/fitted.rs has the equations.
// The pick is in masked_argmax.cu.
#include <float.h>

#include "batch.cuh"
#include "common.cuh"

namespace fitted {

constexpr uint32_t WARPS = 8, THREADS = WARPS * WARP;
constexpr uint32_t SHARED_BLOCKS = 2;

// A line is [levels, blocks, hidden], and hidden % 4 == 0.
struct Shape {
    uint32_t levels, blocks, hidden;

    __device__ size_t at(uint32_t line, uint32_t level, uint32_t block) const {
        return (size_t(line * levels + level) * blocks + block) * hidden;
    }
};

// The whole warp must call.
__device__ inline float warp_dot(const float* a, const float* b, uint32_t width) {
    float sum = 0;
#pragma unroll 4
    for (uint32_t i = lane_index() * 4; i < width; i += WARP * 4) sum += dot(load4(a + i), load4(b + i));
    return sum_across(sum);
}

// Finite even for a vector of zeros. The whole warp must call.
__device__ inline float inverse_length(const float* values, uint32_t width) {
    return rsqrtf(warp_dot(values, values, width) + FLT_MIN);
}

}  // namespace fitted

// Adds weighted unit-length states to one level of each span's line.
// Launch:   grid (spans, blocks), block 256. A thread owns its columns and adds rows in order, so no sum is atomic.
// Bound by: latency: a span's rows go 8 at a time, and a warp finds the length of each.
extern "C" __global__ void __launch_bounds__(256)
    tap(float* __restrict__ lines,    // [lines, levels, blocks, hidden]
        const float* __restrict__ x,  // [rows, hidden]
        const Batch* __restrict__ batch, const fitted::Shape shape, uint32_t level) {
    using namespace fitted;
    __shared__ float factors[WARPS];
    if (blockIdx.x >= batch->spans.count) return;
    const Span span = batch->spans[blockIdx.x];
    const Line line = batch->lines[blockIdx.x];
    float* sums = lines + shape.at(line.index, level, blockIdx.y);
    if (line.is_new)
        for (uint32_t i = threadIdx.x * 4; i < shape.hidden; i += THREADS * 4) store4(sums + i, float4{});

    const uint32_t end = span.first_row + span.rows;
    for (uint32_t first = span.first_row; first < end; first += WARPS) {
        const uint32_t row = first + warp_index();
        float factor = 0;
        if (row < end && batch->taps[row].block == blockIdx.y)
            factor = batch->taps[row].weight * inverse_length(x + size_t(row) * shape.hidden, shape.hidden);
        __syncthreads();
        if (lane_index() == 0) factors[warp_index()] = factor;
        __syncthreads();
        for (uint32_t i = threadIdx.x * 4; i < shape.hidden; i += THREADS * 4) {
            float4 sum = load4(sums + i);
            for (uint32_t k = 0; k < WARPS; ++k)
                if (factors[k] != 0) sum = sum + load4(x + size_t(first + k) * shape.hidden + i) * factors[k];
            store4(sums + i, sum);
        }
    }
}

// Sums the levels of the blocks that a read's field uses, scaled and shifted.
// Launch:   grid (reads, SHARED_BLOCKS + 1), block 256.
// Bound by: launch latency.
extern "C" __global__ void __launch_bounds__(256)
    standardise(float* __restrict__ features,      // [reads, SHARED_BLOCKS + 1, hidden]
                const float* __restrict__ lines,   // [lines, levels, blocks, hidden]
                const float* __restrict__ scales,  // [levels, blocks, hidden]
                const float* __restrict__ shifts,  // [blocks, hidden]
                const Batch* __restrict__ batch, const fitted::Shape shape) {
    using namespace fitted;
    if (blockIdx.x >= batch->subjects.count) return;
    const Subject subject = batch->subjects[blockIdx.x];
    const uint32_t block = blockIdx.y < SHARED_BLOCKS ? blockIdx.y : SHARED_BLOCKS + subject.field;
    for (uint32_t i = threadIdx.x * 4; i < shape.hidden; i += THREADS * 4) {
        float4 sum = {};
        for (uint32_t level = 0; level < shape.levels; ++level)
            sum = sum + load4(scales + shape.at(0, level, block) + i) *
                            load4(lines + shape.at(subject.line, level, block) + i);
        store4(features + size_t(blockIdx.x * gridDim.y + blockIdx.y) * shape.hidden + i,
               sum - load4(shifts + shape.at(0, 0, block) + i));
    }
}

// exp(cosine - 1) between a read's features and each example's, then the features' length.
// Launch:   grid (reads, columns / 64), block 256. Blocks that run together read the same examples, through L2.
// Requires: columns % 64 == 0 and width % 4 == 0.
// Bound by: memory bandwidth: time >= 4 * fields * columns * width / bandwidth.
extern "C" __global__ void __launch_bounds__(256)
    compare(float* __restrict__ similarities,    // [reads, columns]
            const float* __restrict__ features,  // [reads, width]
            const float* __restrict__ examples,  // [fields, columns - 1, width]
            const Batch* __restrict__ batch, uint32_t columns, uint32_t width) {
    using namespace fitted;
    constexpr uint32_t BLOCK_COLUMNS = 64;
    if (blockIdx.x >= batch->subjects.count) return;
    const float* own = features + size_t(blockIdx.x) * width;
    const float* others = examples + size_t(batch->subjects[blockIdx.x].field) * (columns - 1) * width;
    const float scale = inverse_length(own, width);
    for (uint32_t step = warp_index(); step < BLOCK_COLUMNS; step += WARPS) {
        const uint32_t column = blockIdx.y * BLOCK_COLUMNS + step;
        const float value = column == columns - 1
                                ? 1 / scale
                                : __expf(warp_dot(own, others + size_t(column) * width, width) * scale - 1);
        if (lane_index() == 0) similarities[size_t(blockIdx.x) * columns + column] = value;
    }
}
