#include "common.cuh"

// Reads memory and does nothing else, to measure the bandwidth and to push everything out of the caches.
// Launch:   grid chunks / 1024, block 256. A thread has four loads in flight.
// Requires: chunks % 1024 == 0, and zeros in them.
// Bound by: memory bandwidth.
extern "C" __global__ void __launch_bounds__(256) sweep(uint4* zeros)  // [chunks]
{
    uint4* first = zeros + size_t(blockIdx.x) * 1024 + threadIdx.x;
    uint32_t bits = 0;
#pragma unroll
    for (uint32_t i = 0; i < 4; ++i) {
        const uint4 chunk = first[i * 256];
        bits |= chunk.x | chunk.y | chunk.z | chunk.w;
    }
    // Never true, but the compiler cannot know, and so keeps the loads.
    if (bits != 0) first->x = bits;
}
