// Correct kernels that show what the emulator computes and counts. They take the arguments of those in faults.cu.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "faults.cu"

// Lane l's registers are in[32 r + l]: four of A, two of B, four of C.
#define MMA_KERNEL(TYPE)                                                                                            \
    KERNEL(mma_##TYPE) {                                                                                            \
        in += threadIdx.x, out += threadIdx.x;                                                                      \
        const float* c = reinterpret_cast<const float*>(in + 192);                                                  \
        float* d = reinterpret_cast<float*>(out);                                                                   \
        asm("mma.sync.aligned.m16n8k16.row.col.f32." #TYPE "." #TYPE                                                \
            ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%10,%11,%12,%13};"                                        \
            : "=f"(d[0]), "=f"(d[32]), "=f"(d[64]), "=f"(d[96])                                                     \
            : "r"(in[0]), "r"(in[32]), "r"(in[64]), "r"(in[96]), "r"(in[128]), "r"(in[160]), "f"(c[0]), "f"(c[32]), \
              "f"(c[64]), "f"(c[96]));                                                                              \
    }
MMA_KERNEL(bf16)
MMA_KERNEL(f16)

// Lane l names row l, which holds in[4 l] to in[4 l + 3]. Its registers go to out[32 r + l].
#define LDMATRIX_KERNEL(NAME, FORM, REGISTERS)                                             \
    KERNEL(NAME) {                                                                         \
        __shared__ uint4 rows[32];                                                         \
        rows[threadIdx.x ^ 21] = reinterpret_cast<const uint4*>(in)[threadIdx.x];          \
        __syncwarp();                                                                      \
        out += threadIdx.x;                                                                \
        asm volatile("ldmatrix.sync.aligned.m8n8." FORM ".shared.b16 " REGISTERS ", [%4];" \
                     : "+r"(out[0]), "+r"(out[32]), "+r"(out[64]), "+r"(out[96])           \
                     : "r"(uint32_t(__cvta_generic_to_shared(&rows[threadIdx.x ^ 21])))    \
                     : "memory");                                                          \
    }
LDMATRIX_KERNEL(ldmatrix_x1, "x1", "{%0}")
LDMATRIX_KERNEL(ldmatrix_x2, "x2", "{%0,%1}")
LDMATRIX_KERNEL(ldmatrix_x4, "x4", "{%0,%1,%2,%3}")
LDMATRIX_KERNEL(ldmatrix_x1_trans, "x1.trans", "{%0}")
LDMATRIX_KERNEL(ldmatrix_x2_trans, "x2.trans", "{%0,%1}")
LDMATRIX_KERNEL(ldmatrix_x4_trans, "x4.trans", "{%0,%1,%2,%3}")

// Row r of out has the r-th expression for each lane. tests/suite/emulator/instructions.rs has the same list.
KERNEL(integers) {
    const uint32_t lane = threadIdx.x, a = in[lane], b = in[32 + lane];
    const int32_t signed_a = a;
    uint32_t steps = 0;
    for (uint32_t n = a % 100 + 1; n != 1; n = n % 2 ? 3 * n + 1 : n / 2) ++steps;
    const uint32_t rows[] = {
        a / (b % 999 + 1),
        uint32_t(signed_a % int32_t(b % 999 + 1)),
        uint32_t(signed_a / 7),
        uint32_t(signed_a >> b % 32),
        __umulhi(a, b),
        uint32_t(uint64_t(a) * b * b >> 29),
        uint32_t(int8_t(a >> 8)),
        uint32_t(__popc(a) + 100 * __clz(b >> lane) + 10000 * __ffs(a << lane)),
        __byte_perm(a, b, 0x7051),
        __funnelshift_l(a, b, lane),
        uint32_t(min(signed_a, int32_t(b))) ^ max(a, b),
        steps,
        __ballot_sync(~0u, a % 2),
        __reduce_max_sync(lane < 16 ? 0xffff : 0xffff0000, a),
        __shfl_up_sync(~0u, a, 3),
        __shfl_down_sync(~0u, a, 2, 8),
        __shfl_sync(~0u, a, b, 16),
    };
    for (uint32_t row = 0; row < sizeof(rows) / 4; ++row) out[32 * row + lane] = rows[row];
}

KERNEL(floats) {
    const float a = __uint_as_float(in[threadIdx.x]), b = __uint_as_float(in[32 + threadIdx.x]);
    const float rows[] = {
        fmaf(a, b, 1),
        a / b,
        expf(a),
        rsqrtf(fabsf(b)),
        logf(fabsf(b)),
        fmaxf(a, b),
        a < b       ? 1.f
        : !(a >= b) ? 2.f
                    : 3.f,
        float(__float2int_rn(a)),
        __bfloat162float(__floats2bfloat162_rn(a, b).y),
        __half2float(__floats2half2_rn(a, b).x),
    };
    for (uint32_t row = 0; row < sizeof(rows) / 4; ++row) out[32 * row + threadIdx.x] = __float_as_uint(rows[row]);
}

// out[0] counts, and out[1 + n] is the n-th block to run.
KERNEL(block_order) {
    if (threadIdx.x == 0) out[1 + atomicAdd(out, 1)] = blockIdx.x;
}

// Neighbouring lanes are one word apart in both memories, or with `broken` eight.
KERNEL(strided) {
    extern __shared__ uint32_t dynamic[];
    const uint32_t index = threadIdx.x * (broken ? 8 : 1);
    dynamic[index] = in[index];
    __syncthreads();
    out[threadIdx.x] = dynamic[index];
}
