#include "common.cuh"

// normed = x / sqrt(mean(x²) + epsilon) ⊙ gains
// Launch:   grid lines, block 256. One block for each line.
// Requires: width % 4 == 0.
// Bound by: launch latency for few lines, else memory bandwidth: 6 bytes a number, as the second read of x hits L1.
extern "C" __global__ void __launch_bounds__(256)
    rms_norm(bf16* __restrict__ normed,        // [lines, width]
             const float* __restrict__ x,      // [lines, width]
             const float* __restrict__ gains,  // [width]
             const uint32_t* __restrict__ lines, uint32_t width, float epsilon) {
    constexpr uint32_t WARPS = 8, STRIDE = WARPS * WARP * 4;
    __shared__ float warp_squares[WARPS];
    if (blockIdx.x >= *lines) return;
    const size_t line = size_t(blockIdx.x) * width;

    float squares = 0;
    for (uint32_t i = threadIdx.x * 4; i < width; i += STRIDE) {
        const float4 values = load4(x + line + i);
        squares += dot(values, values);
    }
    squares = sum_across(squares);
    if (lane_index() == 0) warp_squares[warp_index()] = squares;
    __syncthreads();
    const float scale = rsqrtf(sum_across<WARPS>(warp_squares[lane_index() % WARPS]) / width + epsilon);

    for (uint32_t i = threadIdx.x * 4; i < width; i += STRIDE)
        store4(normed + line + i, load4(x + line + i) * scale * load4(gains + i));
}
