// q = RoPE(Wq n + bq), k = RoPE(Wk n + bk) and v = Wv n + bv in one launch, with k and v going straight to the cache.
// Launch, requirements and bounds are those of product.cuh. The columns run through the heads of q, k and v; eight of
// them are four dimensions from a head's first half, then the four from its second half that RoPE turns them with.
#include "batch.cuh"
#include "product.cuh"

// Turns dimensions j..j + 4 of a head (low) with the same dimensions of its second half (high).
// `angles` is the position's line of the RoPE table: cosines, then sines.
__device__ inline float8 rotate(float8 x, const float* angles, uint32_t j, uint32_t half) {
    const float4 cosines = load4(angles + j), sines = load4(angles + half + j);
    return {x.low * cosines - x.high * sines, x.high * cosines + x.low * sines};
}

__device__ inline float8 load_halves(const float* from, uint32_t half) { return {load4(from), load4(from + half)}; }

template <class T>
__device__ void store_halves(T* to, uint32_t half, float8 x) {
    store4(to, x.low);
    store4(to + half, x.high);
}

struct Projection {
    Matrix matrix;      // [outputs, depth]
    const float* bias;  // [outputs], or null
    const float* rope;  // [positions, head size]; null for values, and where norm_heads must come first
    float* by_row;      // [rows, outputs]: the queries, and keys that wait for norm_heads; else null
    f16* by_slot;       // [slots, outputs]: the cache; null for queries
};

struct ProjectQkv {
    Shape shape;
    const Batch* batch;
    const bf16* normed;  // [rows, depth]
    Projection query, key, value;
    uint32_t query_width, key_width, head_size;

    __device__ bool is_query(uint32_t column) const { return column < query_width; }
    __device__ bool is_value(uint32_t column) const { return column >= query_width + key_width; }
    __device__ size_t outputs_of(uint32_t column) const { return is_query(column) ? query_width : key_width; }

    __device__ Projection projection_of(uint32_t column) const {
        if (is_query(column)) return query;
        if (is_value(column)) return value;
        return key;
    }

    // The column's row in its own projection. Head sizes are powers of two.
    __device__ uint32_t output_of(uint32_t column) const {
        const uint32_t own = column - (is_query(column) ? 0 : query_width) - (is_value(column) ? key_width : 0);
        const uint32_t in_head = own & (head_size - 1);
        return own - in_head + in_head / 8 * 4 + in_head % 4 + (in_head % 8 < 4 ? 0 : head_size / 2);
    }

    __device__ const bf16* input(uint32_t line) const { return normed + size_t(line) * shape.depth; }

    __device__ WeightRow weights(uint32_t column) const { return projection_of(column).matrix.row(output_of(column)); }

    __device__ void finish(uint32_t line, uint32_t column, float8 sums) const {
        const Projection projection = projection_of(column);
        const uint32_t output = output_of(column), half = head_size / 2;
        const Row row = batch->rows[line];
        if (projection.bias) sums = sums + load_halves(projection.bias + output, half);
        if (projection.rope)
            sums = rotate(sums, projection.rope + size_t(row.position) * head_size, output & (head_size - 1), half);
        if (projection.by_row) {
            store_halves(projection.by_row + line * outputs_of(column) + output, half, sums);
        } else {
            store_halves(projection.by_slot + row.slot * outputs_of(column) + output, half, sums);
        }
    }
};

PRODUCT_KERNELS(project_qkv, ProjectQkv)

struct HeadNorm {
    const float* gains;  // [head size], or null to leave these heads alone
    float epsilon;
};

// Qwen3's q = RoPE(Norm(q)) and k = RoPE(Norm(k)), after the product. The norm needs a whole head, and the product
// spreads a head over many blocks.
// Launch:   grid (rows, ceil((query heads + key heads) / 4)), block 128. A warp takes a head, and a lane takes
//           eight dimensions as above.
// Requires: the job that the product ran, in which a projection that has a norm has by_row and no rope.
// Bound by: launch latency for few rows, else L2 bandwidth: each query and key is read and written once.
extern "C" __global__ void __launch_bounds__(128)
    norm_heads(const ProjectQkv job, const HeadNorm query_norm, const HeadNorm key_norm,
               const float* __restrict__ rope)  // [positions, head size]
{
    const uint32_t line = blockIdx.x, column = (blockIdx.y * 4 + warp_index()) * job.head_size;
    if (line >= job.batch->rows.count || job.is_value(column)) return;
    const HeadNorm norm = job.is_query(column) ? query_norm : key_norm;
    if (!norm.gains) return;
    const Projection projection = job.projection_of(column);
    const uint32_t j = lane_index() * 4, half = job.head_size / 2, output = job.output_of(column) + j;
    float* raw = projection.by_row + line * job.outputs_of(column) + output;

    float8 x = j < half ? load_halves(raw, half) : float8{};
    const float scale = rsqrtf(sum_across(dot(x.low, x.low) + dot(x.high, x.high)) / job.head_size + norm.epsilon);
    if (j >= half) return;
    const Row row = job.batch->rows[line];
    const float8 gains = load_halves(norm.gains + j, half);
    x = {x.low * scale * gains.low, x.high * scale * gains.high};
    x = rotate(x, rope + size_t(row.position) * job.head_size, j, half);
    if (projection.by_slot) {
        store_halves(projection.by_slot + row.slot * job.outputs_of(column) + output, half, x);
    } else {
        store_halves(raw, half, x);
    }
}
