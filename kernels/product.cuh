// The matrix product sums[line][column] = input[line] · weights[column]: bf16 on tensor cores, summed in f32.
// Quantised weights become bf16 on their way to the tensor cores. Each row has its own format, which is found at run
// time, so one kernel serves every type and any mix of them. Without UNPACKS a form takes only bf16.
//
// What becomes of the sums is up to a Job, which is the kernel's one argument:
//   Shape shape;
//   const bf16* input(line)      a line of activations
//   WeightRow weights(column)    the row of weights behind a column, in whichever matrix
//   void finish(line, column, float8 sums)   for the eight columns from `column`, a multiple of 8
// A Job orders its columns so that what it must combine (gate and up, or the two halves of a rotation) arrives in one
// call of finish. So no weights are concatenated or reordered in memory.
//
// Launch:   grid (columns, lines) in units of the form's tile; the table at the end gives tiles and block sizes.
// Requires: depth % 64 == 0, columns % 8 == 0, and 16-byte aligned lines and rows.
#pragma once

#include "weights.cuh"

struct Shape {
    const uint32_t* lines;  // a count in the staged batch
    uint32_t columns;
    uint32_t depth;  // the length of a line, and of a row of weights
};

// The form for few lines: a block takes just 8 columns, so that even 896 of them occupy every SM, and its warps split
// the depth, a stretch at a time. No weight is used twice, so weights go straight from global memory into mma's
// registers, and the next stretch loads while this one is multiplied.
// Bound by: memory bandwidth: time >= the weights' bytes / bandwidth.
template <uint32_t LINES, uint32_t WARPS, bool UNPACKS, class Job>
__device__ void streamed_product(const Job& job) {
    constexpr uint32_t ROUND = WARPS * STRETCH;
    // The two halves of each line's eight sums. The spare lines put the halves in different banks.
    __shared__ float4 partial_sums[WARPS][2][LINES + 4];

    const uint32_t first_column = blockIdx.x * 8, first_line = blockIdx.y * LINES, depth = job.shape.depth;
    // A dot product may take its terms in any order. So a lane loads 8 neighbours, where mma's layout would have it
    // load 4 scattered pairs, and does the same with the input.
    const uint32_t warp_start = warp_index() * STRETCH, lane_start = lane_index() % 4 * CHUNK;
    const WeightRow row = job.weights(first_column + fragment_row());
    uint4 plain[STEPS] = {};
    Share share = {};
    const auto start_loading = [&](uint32_t start) {
        if (UNPACKS && row.is_quantised()) {
            if (start < depth) share = row.fetch(start + lane_start);
            return;
        }
        const uint4* from = row.plain_chunk(start + lane_start);
#pragma unroll
        for (uint32_t step = 0; step < STEPS; ++step)
            plain[step] = start + step * STEP < depth ? __ldcs(from + step * STEP / CHUNK) : uint4{};
    };
    start_loading(warp_start);

    const uint32_t lines = *job.shape.lines, lane_line = first_line + fragment_row();
    if (first_line >= lines) return;
    // Lines past the last repeat it, which costs no traffic beyond L1, and their sums are dropped.
    const bf16* inputs[LINES / 8];
#pragma unroll
    for (uint32_t i = 0; i < LINES / 8; ++i) inputs[i] = job.input(min(lane_line + i * 8, lines - 1)) + lane_start;

    float sums[LINES / 16][4] = {};
#pragma unroll 1
    for (uint32_t start = warp_start; start < depth; start += ROUND) {
        uint4 weights[STEPS] = {plain[0], plain[1], plain[2], plain[3]};
        if (UNPACKS && row.is_quantised()) {
#pragma unroll
            for (uint32_t step = 0; step < STEPS; ++step) weights[step] = row.unpack(share, step * STEP + lane_start);
        }
        start_loading(start + ROUND);
        // If the depth ends halfway through the stretch, the rest has weights of 0 and takes the same inputs again.
        const uint32_t halves[2] = {start, min(start + STRETCH / 2, depth - STRETCH / 2)};
#pragma unroll
        for (uint32_t step = 0; step < STEPS; ++step) {
            const auto load_input = [&](uint32_t i) {
                return __ldg(reinterpret_cast<const uint4*>(inputs[i] + halves[step / 2]) + step % 2 * STEP / CHUNK);
            };
            const uint4 w = weights[step];
#pragma unroll
            for (uint32_t m = 0; m < LINES / 16; ++m) {
                const uint4 top = load_input(2 * m), bottom = load_input(2 * m + 1);
                mma<bf16>(sums[m], {top.x, bottom.x, top.y, bottom.y}, w.x, w.y);
                mma<bf16>(sums[m], {top.z, bottom.z, top.w, bottom.w}, w.z, w.w);
            }
        }
    }

#pragma unroll
    for (uint32_t i = 0; i < LINES / 8; ++i) {
        float4* half = &partial_sums[warp_index()][fragment_column() / 4][i * 8 + fragment_row()];
        reinterpret_cast<float2*>(half)[lane_index() % 2] = {sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]};
    }
    __syncthreads();
    if (threadIdx.x >= min(LINES, lines - first_line)) return;
    float8 total = {};
#pragma unroll
    for (uint32_t warp = 0; warp < WARPS; ++warp)
        total = total + float8{partial_sums[warp][0][threadIdx.x], partial_sums[warp][1][threadIdx.x]};
    job.finish(first_line + threadIdx.x, first_column, total);
}

// The form for many lines: slices of a tile's inputs and weights, DEPTH deep, pass through a ring of STAGES buffers in
// shared memory, so that later slices load while one is multiplied. A warp takes half the lines and 32 columns.
// A quantised row waits in registers a stretch at a time, and is unpacked into the ring slice by slice.
// Bound by: the tensor cores: time >= 2 * lines * columns * depth / their rate.
template <uint32_t LINES, uint32_t COLUMNS, uint32_t DEPTH, uint32_t STAGES, bool UNPACKS, class Job>
__device__ void tiled_product(const Job& job) {
    constexpr uint32_t THREADS = 2 * COLUMNS, WARP_LINES = LINES / 2;
    constexpr uint32_t ROW_CHUNKS = DEPTH / CHUNK, ROWS_AT_ONCE = THREADS / ROW_CHUNKS;
    __shared__ SharedTile<LINES, DEPTH> input_tiles[STAGES];
    __shared__ SharedTile<COLUMNS, DEPTH> weight_tiles[STAGES];

    // Blocks start in the order of their index. Lines go first, so that the blocks which share weights run together.
    const uint32_t block = blockIdx.y * gridDim.x + blockIdx.x;
    const uint32_t first_line = block % gridDim.y * LINES, first_column = block / gridDim.y * COLUMNS;
    const uint32_t lines = *job.shape.lines, columns = job.shape.columns, slices = job.shape.depth / DEPTH;
    if (first_line >= lines) return;

    // A thread copies the same chunk of the same few rows from every slice.
    const uint32_t chunk = threadIdx.x % ROW_CHUNKS;
    const auto row_of = [](uint32_t i) { return i * ROWS_AT_ONCE + threadIdx.x / ROW_CHUNKS; };
    const bf16* inputs[LINES / ROWS_AT_ONCE];
    WeightRow weights[COLUMNS / ROWS_AT_ONCE];
    Share shares[COLUMNS / ROWS_AT_ONCE] = {};
#pragma unroll
    for (uint32_t i = 0; i < LINES / ROWS_AT_ONCE; ++i) inputs[i] = job.input(min(first_line + row_of(i), lines - 1));
#pragma unroll
    for (uint32_t i = 0; i < COLUMNS / ROWS_AT_ONCE; ++i)
        weights[i] = job.weights(min(first_column + row_of(i), columns - 1));
    const auto fetch_shares = [&](uint32_t k) {
#pragma unroll
        for (uint32_t i = 0; i < COLUMNS / ROWS_AT_ONCE; ++i)
            if (UNPACKS && weights[i].is_quantised()) shares[i] = weights[i].fetch(k);
    };
    const auto copy_weights = [&](uint32_t stage, uint32_t k, bool needs_next_stretch) {
#pragma unroll
        for (uint32_t i = 0; i < COLUMNS / ROWS_AT_ONCE; ++i) {
            // mma leaves a lane one pair from each 8 of its warp's 32 rows. In this order they are 8 neighbours.
            const uint32_t column = row_of(i);
            const uint32_t row = column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
            if (UNPACKS && weights[i].is_quantised()) {
                weight_tiles[stage].store(row, chunk, weights[i].unpack(shares[i], k));
            } else {
                weight_tiles[stage].copy_async(row, chunk, weights[i].plain_chunk(k));
            }
        }
        if (needs_next_stretch) fetch_shares(k + DEPTH);
    };
    const auto start_copy = [&](uint32_t slice) {
        if (slice < slices) {
            const uint32_t stage = slice % STAGES, k = slice * DEPTH + chunk * CHUNK;
#pragma unroll
            for (uint32_t i = 0; i < LINES / ROWS_AT_ONCE; ++i)
                input_tiles[stage].copy_async(row_of(i), chunk, inputs[i] + k, first_line + row_of(i) < lines);
            copy_weights(stage, k, (slice + 1) * DEPTH % STRETCH == 0 && slice + 1 < slices);
        }
        commit_copies();
    };

    const uint32_t warp_line = warp_index() % 2 * WARP_LINES, warp_column = warp_index() / 2 * 32;
    float sums[WARP_LINES / 16][4][4] = {};
    fetch_shares(chunk * CHUNK);
#pragma unroll 1
    for (uint32_t slice = 0; slice < STAGES - 1; ++slice) start_copy(slice);
#pragma unroll 1
    for (uint32_t slice = 0; slice < slices; ++slice) {
        // Past this barrier the slice has landed, and every warp is done with the buffer that is refilled next.
        await_copies<STAGES - 2>();
        start_copy(slice + STAGES - 1);
        const uint32_t stage = slice % STAGES;
#pragma unroll
        for (uint32_t k = 0; k < DEPTH; k += 16) {
            const uint4 left = weight_tiles[stage].load_b(warp_column, k);
            const uint4 right = weight_tiles[stage].load_b(warp_column + 16, k);
#pragma unroll
            for (uint32_t m = 0; m < WARP_LINES / 16; ++m) {
                const uint4 input = input_tiles[stage].load_a(warp_line + m * 16, k);
                mma<bf16>(sums[m][0], input, left.x, left.y);
                mma<bf16>(sums[m][1], input, left.z, left.w);
                mma<bf16>(sums[m][2], input, right.x, right.y);
                mma<bf16>(sums[m][3], input, right.z, right.w);
            }
        }
    }

    const uint32_t column = first_column + warp_column + lane_index() % 4 * 8;
#pragma unroll
    for (uint32_t i = 0; i < WARP_LINES / 8; ++i) {
        const uint32_t line = first_line + warp_line + i * 8 + fragment_row(), c = i % 2 * 2;
        const auto& s = sums[i / 2];
        if (line < lines && column < columns)
            job.finish(line, column,
                       {{s[0][c], s[0][c + 1], s[1][c], s[1][c + 1]}, {s[2][c], s[2][c + 1], s[3][c], s[3][c + 1]}});
    }
}

// Defines a Job's kernels, named NAME_LINESxCOLUMNS; src/backend/cuda/product.rs chooses among them. RESIDENT blocks
// of each fit the registers and shared memory of an SM of sm_86.
// Unpacking takes registers: the largest tile has none to spare, and the smallest fits one more block without it.
#define PRODUCT_KERNEL(NAME, Job, THREADS, RESIDENT, ...) \
    extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) NAME(const Job job) { __VA_ARGS__(job); }

#define PRODUCT_KERNELS(NAME, Job)                                                  \
    PRODUCT_KERNEL(NAME##_16x8_bf16, Job, 256, 3, streamed_product<16, 8, false>)   \
    PRODUCT_KERNEL(NAME##_16x8, Job, 256, 2, streamed_product<16, 8, true>)         \
    PRODUCT_KERNEL(NAME##_64x8, Job, 128, 2, streamed_product<64, 4, true>)         \
    PRODUCT_KERNEL(NAME##_64x64, Job, 128, 2, tiled_product<64, 64, 64, 3, true>)   \
    PRODUCT_KERNEL(NAME##_128x64, Job, 128, 2, tiled_product<128, 64, 32, 4, true>) \
    PRODUCT_KERNEL(NAME##_128x128_bf16, Job, 256, 2, tiled_product<128, 128, 32, 3, false>)
