// The kernels that only move data.
// Requires: lines of a multiple of 16 bytes, which is what a thread moves at once.
// Bound by: launch latency; each moves a few kilobytes a block.
#include "batch.cuh"
#include "weights.cuh"

__device__ inline void copy_chunks(uint4* __restrict__ to, const uint4* __restrict__ from, uint32_t chunks) {
    for (uint32_t i = threadIdx.x; i < chunks; i += blockDim.x) to[i] = from[i];
}

// x[row] = table[token of row]
// Launch:   grid rows, block 128.
extern "C" __global__ void __launch_bounds__(128) embed(float* __restrict__ x,  // [rows, width]
                                                        const Matrix table,     // [vocabulary, width]
                                                        const Batch* __restrict__ batch, uint32_t width) {
    if (blockIdx.x >= batch->rows.count) return;
    const auto store = [&](uint32_t k, float8 weights) { store8(x + size_t(blockIdx.x) * width + k, weights); };
    table.row(batch->rows[blockIdx.x].token).for_each_chunk<bf16>(threadIdx.x * 8, blockDim.x * 8, width, store);
}

// reads[i] = rows[row of read i]
// Launch:   grid reads, block 128.
extern "C" __global__ void __launch_bounds__(128) gather_reads(uint4* __restrict__ reads,       // [reads, chunks]
                                                               const uint4* __restrict__ rows,  // [rows, chunks]
                                                               const Batch* __restrict__ batch, uint32_t chunks) {
    if (blockIdx.x >= batch->read_rows.count) return;
    copy_chunks(reads + size_t(blockIdx.x) * chunks, rows + size_t(batch->read_rows[blockIdx.x]) * chunks, chunks);
}

// Carries out the batch's page copies.
// Launch:   grid (copies, 2 * layers), block 128.
extern "C" __global__ void __launch_bounds__(128)
    copy_pages(uint4* cache,  // [2 * layers, pages, chunks]
               const Batch* __restrict__ batch, uint32_t pages, uint32_t chunks) {
    if (blockIdx.x >= batch->copies.count) return;
    const PageCopy copy = batch->copies[blockIdx.x];
    const size_t first_page = size_t(blockIdx.y) * pages;
    copy_chunks(cache + (first_page + copy.to) * chunks, cache + (first_page + copy.from) * chunks, chunks);
}
