// The PTX behind the matrix products and attention: mma.sync, ldmatrix and cp.async.
//
// A warp holds a matrix in registers, as 8x8 blocks: lane l has row l / 4 of each, in columns 2 (l % 4) and the next.
#pragma once

#include <type_traits>

#include "common.cuh"

__device__ inline uint32_t fragment_row() { return lane_index() / 4; }
__device__ inline uint32_t fragment_column() { return lane_index() % 4 * 2; }

// sums[16x8] += a[16x16] b[8x16]ᵀ, for T = bf16 or f16.
// a is {top left, bottom left, top right, bottom right}; sums is {two in the top block, two in the bottom block}.
template <class T>
__device__ void mma(float (&sums)[4], uint4 a, uint32_t b_left, uint32_t b_right) {
#define MMA(TYPE)                                                             \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE       \
                 ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_left), "r"(b_right))
    if constexpr (std::is_same_v<T, bf16>) {
        MMA("bf16");
    } else {
        MMA("f16");
    }
#undef MMA
}

// Four 8x8 blocks from shared memory, whose 32 rows the lanes name in order.
__device__ inline uint4 load_matrices(uint32_t row_address) {
    uint4 blocks;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(blocks.x), "=r"(blocks.y), "=r"(blocks.z), "=r"(blocks.w)
                 : "r"(row_address)
                 : "memory");
    return blocks;
}

__device__ inline uint4 load_matrices_transposed(uint32_t row_address) {
    uint4 blocks;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(blocks.x), "=r"(blocks.y), "=r"(blocks.z), "=r"(blocks.w)
                 : "r"(row_address)
                 : "memory");
    return blocks;
}

// 16-bit numbers that one 16-byte access moves.
constexpr uint32_t CHUNK = 8;

// A matrix of 16-bit numbers in shared memory. Each row's chunks are permuted, so that the same chunk of eight rows,
// which ldmatrix reads at once, covers all 32 banks.
template <uint32_t ROWS, uint32_t COLUMNS>
struct alignas(128) SharedTile {
    static constexpr uint32_t ROW_CHUNKS = COLUMNS / CHUNK;
    uint4 chunks[ROWS * ROW_CHUNKS];

    static __device__ uint32_t index(uint32_t row, uint32_t chunk) {
        const uint32_t swizzle = ROW_CHUNKS == 4 ? row / 2 % 4 : row % 8;
        return row * ROW_CHUNKS + (chunk ^ swizzle);
    }

    __device__ uint32_t address(uint32_t row, uint32_t chunk) const {
        return uint32_t(__cvta_generic_to_shared(chunks)) + index(row, chunk) * sizeof(uint4);
    }

    __device__ void store(uint32_t row, uint32_t chunk, uint4 numbers) { chunks[index(row, chunk)] = numbers; }

    // Starts to copy a chunk from global memory, or to fill it with zeros. `from` is a valid address either way.
    __device__ void copy_async(uint32_t row, uint32_t chunk, const void* from, bool wanted = true) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address(row, chunk)),
                     "l"(__cvta_generic_to_global(from)), "r"(wanted ? 16 : 0)
                     : "memory");
    }

    // The 16x16 block at (row, column), as mma's a. Each run of eight lanes names the rows of one 8x8 block.
    __device__ uint4 load_a(uint32_t row, uint32_t column) const {
        return load_matrices(address(row + lane_index() % 16, column / CHUNK + lane_index() / 16));
    }

    // The same block as two b: (x, y) for its first 8 rows, (z, w) for the rest.
    __device__ uint4 load_b(uint32_t row, uint32_t column) const {
        const uint32_t lane = lane_index();
        return load_matrices(address(row + lane / 16 * 8 + lane % 8, column / CHUNK + lane / 8 % 2));
    }

    // Its transpose as two b: (x, y) for its first 8 columns, (z, w) for the rest.
    __device__ uint4 load_b_transposed(uint32_t row, uint32_t column) const {
        return load_matrices_transposed(address(row + lane_index() % 16, column / CHUNK + lane_index() / 16));
    }
};

// Closes a group of this thread's copies.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until the whole block's copies have landed, but for the newest PENDING groups.
template <uint32_t PENDING>
__device__ void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
    __syncthreads();
}
