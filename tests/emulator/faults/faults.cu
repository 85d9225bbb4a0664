// One kernel for each fault that the emulator claims to catch. With `broken` false it is its own fixed twin.
// Launch: blocks of 64 threads. in[i] = i for 256 words; out is 256 zeroes; fresh is 256 words never written.
#include <stdint.h>

#define KERNEL(NAME) \
    extern "C" __global__ void NAME(uint32_t* out, const uint32_t* in, uint32_t* fresh, uint32_t broken)

__device__ inline void start_copy(uint32_t* to, const uint32_t* from) {
    const uint32_t address = __cvta_generic_to_shared(to);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(address), "l"(from) : "memory");
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Each of the fixed kernels leaves out[i] = 63 - i.
__device__ inline uint32_t mirror() { return 63 - threadIdx.x; }

KERNEL(global_overrun) { out[threadIdx.x] = in[192 + mirror() + broken] - 192; }

KERNEL(shared_overrun) {
    __shared__ uint32_t tile[64];
    tile[threadIdx.x + broken] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = tile[mirror()];
}

KERNEL(misaligned_vector) {
    const uint4 four = *reinterpret_cast<const uint4*>(in + 4 * mirror() + (threadIdx.x == 5 ? broken : 0));
    out[threadIdx.x] = (four.x + four.y + four.z + four.w) / 16;
}

KERNEL(unwritten_global) {
    if (threadIdx.x < 64 - broken) fresh[threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = fresh[mirror()];
}

KERNEL(unwritten_shared) {
    __shared__ uint32_t tile[64];
    if (threadIdx.x < 64 - broken) tile[threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = tile[mirror()];
}

KERNEL(unwritten_local) {
    uint32_t stack[64];
    for (uint32_t i = 0; i < 64 - broken; ++i) stack[in[i]] = i;
    out[threadIdx.x] = stack[mirror()];
}

// The first warp writes and runs first, so the second would read the right values all the same.
KERNEL(read_before_barrier) {
    __shared__ uint32_t tile[32];
    if (threadIdx.x < 32) tile[threadIdx.x] = threadIdx.x;
    if (!broken) __syncthreads();
    out[threadIdx.x] = threadIdx.x < 32 ? mirror() : tile[mirror()];
}

// The writer is the last to have read, so the earlier readers must be remembered.
KERNEL(overwrite_before_barrier) {
    __shared__ volatile uint32_t top;
    if (threadIdx.x == 0) top = 63;
    __syncthreads();
    out[threadIdx.x] = top - threadIdx.x;
    if (!broken) __syncthreads();
    if (threadIdx.x == 63) top = 0;
}

KERNEL(two_writers) {
    __shared__ uint32_t tile[64];
    tile[threadIdx.x == 40 && broken ? 0 : threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = tile[mirror()];
}

KERNEL(lanes_without_syncwarp) {
    __shared__ uint32_t tile[64];
    tile[threadIdx.x ^ 1] = 63 - (threadIdx.x ^ 1);
    if (!broken) __syncwarp();
    out[threadIdx.x] = tile[threadIdx.x];
}

KERNEL(copy_read_before_wait) {
    __shared__ uint32_t tiles[2][64];
    start_copy(&tiles[0][threadIdx.x], in + mirror());
    start_copy(&tiles[1][threadIdx.x], in + mirror());
    asm volatile("cp.async.wait_group 1;" ::: "memory");
    out[threadIdx.x] = tiles[broken][threadIdx.x];
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// A wait covers only the thread's own copies, so a barrier must come after it.
KERNEL(copy_barrier_before_wait) {
    __shared__ uint32_t tile[64];
    start_copy(&tile[threadIdx.x], in + (threadIdx.x ^ 1));
    __syncthreads();
    asm volatile("cp.async.wait_group 0;" ::: "memory");
    if (!broken) __syncthreads();
    out[threadIdx.x] = 63 - tile[threadIdx.x ^ 1];
}

KERNEL(divergent_barrier) {
    if (threadIdx.x < 16 && broken) {
        asm volatile("bar.sync 0; // one");
    } else {
        asm volatile("bar.sync 0; // another");
    }
    out[threadIdx.x] = mirror();
}

KERNEL(shuffle_from_exited_lane) {
    if (threadIdx.x == 31 && broken) return;
    out[threadIdx.x] = __shfl_xor_sync(~0u, threadIdx.x, 31) ^ 32;
}

KERNEL(unknown_instruction) {
    if (broken) asm volatile("pmevent 1;");
    out[threadIdx.x] = mirror();
}

// The rest run as 8 blocks.
KERNEL(blocks_write_one_place) {
    if (blockIdx.x == 0 || broken) out[threadIdx.x] = mirror();
}

// Each block leaves a part, and the last one to arrive gathers them.
__device__ inline void gather(uint32_t* out, uint32_t* parts, bool fenced, bool cached) {
    if (threadIdx.x / 8 == blockIdx.x) parts[threadIdx.x] = threadIdx.x;
    if (fenced) __threadfence();
    __syncthreads();
    if (__syncthreads_or(threadIdx.x == 0 && atomicAdd(out + 255, 1) == gridDim.x - 1))
        out[threadIdx.x] = cached ? __ldg(parts + mirror()) : __ldcg(parts + mirror());
}

KERNEL(last_block_without_fence) { gather(out, fresh, !broken, false); }

KERNEL(last_block_reads_stale_cache) { gather(out, fresh, true, broken); }
