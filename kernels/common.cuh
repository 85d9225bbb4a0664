// Conversions, sums across a warp, and the one way in which blocks of a launch work together.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <stdint.h>

using bf16 = __nv_bfloat16;
using f16 = __half;

constexpr uint32_t WARP = 32;
constexpr uint32_t ALL_LANES = 0xffffffff;

__device__ inline uint32_t lane_index() { return threadIdx.x % WARP; }
__device__ inline uint32_t warp_index() { return threadIdx.x / WARP; }
__device__ inline uint32_t ceil_div(uint32_t a, uint32_t b) { return (a + b - 1) / b; }

// Rounds two numbers to 16 bits each, the first into the low half.
template <class T>
__device__ uint32_t pack(float low, float high);

template <>
__device__ inline uint32_t pack<bf16>(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

template <>
__device__ inline uint32_t pack<f16>(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// Four bf16 as f32: a bf16 is the high half of an f32.
__device__ inline float4 widen(uint32_t first_pair, uint32_t second_pair) {
    return {__uint_as_float(first_pair << 16), __uint_as_float(first_pair & 0xffff0000),
            __uint_as_float(second_pair << 16), __uint_as_float(second_pair & 0xffff0000)};
}

// Four or eight neighbouring numbers as f32, in one aligned access where they fit 16 bytes.
struct float8 {
    float4 low, high;
};

__device__ inline float4 load4(const float* from) { return *reinterpret_cast<const float4*>(from); }

__device__ inline float8 load8(const float* from) { return {load4(from), load4(from + 4)}; }

__device__ inline float8 load8(const bf16* from) {
    const uint4 bits = *reinterpret_cast<const uint4*>(from);
    return {widen(bits.x, bits.y), widen(bits.z, bits.w)};
}

__device__ inline void store4(float* to, float4 v) { *reinterpret_cast<float4*>(to) = v; }

template <class T>
__device__ void store4(T* to, float4 v) {
    *reinterpret_cast<uint2*>(to) = {pack<T>(v.x, v.y), pack<T>(v.z, v.w)};
}

__device__ inline void store8(float* to, float8 v) {
    store4(to, v.low);
    store4(to + 4, v.high);
}

__device__ inline float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
__device__ inline float4 operator-(float4 a, float4 b) { return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w}; }
__device__ inline float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
__device__ inline float4 operator*(float4 a, float b) { return {a.x * b, a.y * b, a.z * b, a.w * b}; }
__device__ inline float8 operator+(float8 a, float8 b) { return {a.low + b.low, a.high + b.high}; }
__device__ inline float dot(float4 a, float4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

// Each run of LANES lanes gets its own sum or maximum. The whole warp must call.
template <uint32_t LANES = WARP, class T>
__device__ T sum_across(T value) {
#pragma unroll
    for (uint32_t step = LANES / 2; step > 0; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

template <uint32_t LANES = WARP, class T>
__device__ T max_across(T value) {
#pragma unroll
    for (uint32_t step = LANES / 2; step > 0; step /= 2) value = max(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

// True in the last of `blocks` blocks to get here, which may then read what the others wrote, with loads that bypass
// L1 (__ldcg). No block waits for another. `arrivals` is 0 before the launch and after it. The whole block must call.
__device__ inline bool is_last_to_arrive(uint32_t* arrivals, uint32_t blocks) {
    __shared__ uint32_t earlier;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        earlier = atomicAdd(arrivals, 1);
        if (earlier == blocks - 1) atomicExch(arrivals, 0);
        __threadfence();
    }
    __syncthreads();
    return earlier == blocks - 1;
}
