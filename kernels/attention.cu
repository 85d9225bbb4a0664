// attended = softmax(q Kᵀ / sqrt(head size)) V over the entries that each row sees: shared prefix, own cache and
// ancestors alike, since all are in the span's pages by now. Both products run on tensor cores, f16 summed in f32, and
// the softmax is online: scores never reach memory.
//
// The query heads that share a key/value head count as extra queries: a span has rows * group of them, for any group.
// A block takes 64, so the heads of a group read their keys once between them.
//
// Launch:   grid (rows * group / 64 + spans, key/value heads, splits), block 128. With splits > 1, blocks divide a long
//           context among them, and the last to finish merges their results in a fixed order.
// Requires: with splits > 1, a Partial for each block and a zero arrival count for each (x, y).
// Bound by: memory bandwidth for decoding: time >= 4 * entries * key width / bandwidth; else the tensor cores.
#include "batch.cuh"
#include "tensor_core.cuh"

namespace attention {

constexpr uint32_t THREADS = 128;
constexpr uint32_t BLOCK_QUERIES = 64;
// A shorter share of the context would cost more to merge than it saves.
constexpr uint32_t MIN_SPLIT_KEYS = 256;

// A block's attention over its share of the context.
struct alignas(16) Partial {
    float attended[BLOCK_QUERIES][128];
    float log_weight[BLOCK_QUERIES];  // log2 of the softmax's denominator
};

struct Job {
    const Batch* batch;
    const float* queries;  // [rows, query heads, head size]
    const f16* keys;       // [slots, key/value heads, head size]
    const f16* values;     // [slots, key/value heads, head size]
    bf16* attended;        // [rows, query heads, head size]
    Partial* partials;
    uint32_t* arrivals;
    uint32_t group;
};

// This block's queries, numbered from 0. Numbers past the last stand for the last.
struct Queries {
    Span span;
    uint32_t group, first, count;

    // Span s owns the blocks from first_row * group / 64 + s on, which is always enough, and needs no prefix sum.
    __device__ Queries(const Job& job) : group(job.group) {
        const List<Span>& spans = job.batch->spans;
        const auto first_block = [&](uint32_t s) { return spans[s].first_row * group / BLOCK_QUERIES + s; };
        uint32_t low = 0, high = spans.count;
        while (high - low > 1) {
            const uint32_t middle = (low + high) / 2;
            (first_block(middle) <= blockIdx.x ? low : high) = middle;
        }
        span = spans[low];
        first = (blockIdx.x - first_block(low)) * BLOCK_QUERIES;
        count = first < span.rows * group ? min(BLOCK_QUERIES, span.rows * group - first) : 0;
    }

    __device__ uint32_t in_span(uint32_t query) const { return first + min(query, count - 1); }
    __device__ uint32_t entry(uint32_t query) const { return span.first_entry + in_span(query) / group; }

    // Its index in [rows, query heads].
    __device__ size_t head(uint32_t query) const {
        const uint32_t row = span.first_row + in_span(query) / group;
        return (size_t(row) * gridDim.y + blockIdx.y) * group + in_span(query) % group;
    }
};

// The keys and values of consecutive entries: 16 KB for either head size.
template <uint32_t SIZE>
struct Tile {
    static constexpr uint32_t KEYS = 4096 / SIZE;
    SharedTile<KEYS, SIZE> keys, values;

    // Entries from `end` on become zeros: their slots may hold another sequence's NaN, and 0 * NaN is NaN.
    __device__ void start_copy(const Job& job, const Span& span, uint32_t first_key, uint32_t end) {
        constexpr uint32_t ROW_CHUNKS = SIZE / CHUNK;
#pragma unroll
        for (uint32_t i = 0; i < KEYS * ROW_CHUNKS; i += THREADS) {
            const uint32_t row = (i + threadIdx.x) / ROW_CHUNKS, chunk = threadIdx.x % ROW_CHUNKS;
            const uint32_t entry = min(first_key + row, end - 1);
            const size_t slot =
                job.batch->pages[span.first_page + entry / PAGE_SLOTS] * PAGE_SLOTS + entry % PAGE_SLOTS;
            const size_t offset = (slot * gridDim.y + blockIdx.y) * SIZE + chunk * CHUNK;
            keys.copy_async(row, chunk, job.keys + offset, first_key + row < end);
            values.copy_async(row, chunk, job.values + offset, first_key + row < end);
        }
        commit_copies();
    }
};

// A warp's 16 queries and their running softmax. A lane has a part in two of them: side 0 and side 1 of a fragment.
template <uint32_t SIZE>
struct WarpState {
    static constexpr uint32_t KEYS = Tile<SIZE>::KEYS;
    using Scores = float[KEYS / 8][4];
    // log2(e) / sqrt(SIZE), so that the softmax can use exp2.
    static constexpr float SCALE = 1.44269504f * (SIZE == 64 ? 0.125f : 0.0883883476f);

    uint4 q[SIZE / 16];
    uint32_t entries[2];
    float highest[2] = {-INFINITY, -INFINITY};  // scaled score so far
    float weights[2] = {};                      // this lane's share of the sum of exp2(scaled score - highest)
    float sums[SIZE / 8][4] = {};               // the values, summed with those weights

    static __device__ uint32_t query(uint32_t side) { return warp_index() * 16 + side * 8 + fragment_row(); }

    __device__ WarpState(const Job& job, const Queries& queries)
        : entries{queries.entry(query(0)), queries.entry(query(1))} {
        const float* top = job.queries + queries.head(query(0)) * SIZE + fragment_column();
        const float* bottom = job.queries + queries.head(query(1)) * SIZE + fragment_column();
        const auto pair = [](const float* from) {
            const float2 values = *reinterpret_cast<const float2*>(from);
            return pack<f16>(values.x, values.y);
        };
#pragma unroll
        for (uint32_t d = 0; d < SIZE; d += 16)
            q[d / 16] = {pair(top + d), pair(bottom + d), pair(top + d + 8), pair(bottom + d + 8)};
    }

    __device__ void score(Scores& scores, const Tile<SIZE>& tile) const {
#pragma unroll
        for (uint32_t d = 0; d < SIZE; d += 16) {
#pragma unroll
            for (uint32_t key = 0; key < KEYS; key += 16) {
                const uint4 k = tile.keys.load_b(key, d);
                mma<f16>(scores[key / 8], q[d / 16], k.x, k.y);
                mma<f16>(scores[key / 8 + 1], q[d / 16], k.z, k.w);
            }
        }
    }

    // A key is seen by the entries from itself to the end of its subtree; one in the trunk, by all from itself on.
    __device__ void hide_unseen(Scores& scores, const Batch* batch, const Span& span, uint32_t first_key) const {
#pragma unroll
        for (uint32_t i = 0; i < KEYS / 4; ++i) {
            const uint32_t key = first_key + i / 2 * 8 + fragment_column() + i % 2;
            const bool in_tree = key >= span.trunk && key <= entries[1];
            const uint32_t end = in_tree ? batch->subtree_ends[span.first_subtree_end + key - span.trunk] : UINT32_MAX;
#pragma unroll
            for (uint32_t side = 0; side < 2; ++side)
                if (entries[side] < key || entries[side] >= end) scores[i / 2][side * 2 + i % 2] = -INFINITY;
        }
    }

    // Turns scores into weights, and rescales what was summed before to the new highest score.
    __device__ void weigh(Scores& scores) {
#pragma unroll
        for (uint32_t side = 0; side < 2; ++side) {
            float top = -INFINITY;
#pragma unroll
            for (uint32_t i = 0; i < KEYS / 4; ++i) top = max(top, scores[i / 2][side * 2 + i % 2]);
            top = max(highest[side], max_across<4>(top) * SCALE);
            // While a query has seen no key, -inf less -inf would be NaN.
            const float base = top == -INFINITY ? 0.0f : top, shrink = exp2f(highest[side] - base);
            highest[side] = top;
            weights[side] *= shrink;
#pragma unroll
            for (uint32_t i = 0; i < SIZE / 4; ++i) sums[i / 2][side * 2 + i % 2] *= shrink;
#pragma unroll
            for (uint32_t i = 0; i < KEYS / 4; ++i) {
                float& score = scores[i / 2][side * 2 + i % 2];
                score = exp2f(score * SCALE - base);
                weights[side] += score;
            }
        }
    }

    // Two neighbouring results of mma have the layout of one input, so the weights stay in registers.
    __device__ void add_values(const Scores& scores, const Tile<SIZE>& tile) {
#pragma unroll
        for (uint32_t key = 0; key < KEYS; key += 16) {
            const float *left = scores[key / 8], *right = scores[key / 8 + 1];
            const uint4 p = {pack<f16>(left[0], left[1]), pack<f16>(left[2], left[3]), pack<f16>(right[0], right[1]),
                             pack<f16>(right[2], right[3])};
#pragma unroll
            for (uint32_t d = 0; d < SIZE; d += 16) {
                const uint4 v = tile.values.load_b_transposed(key, d);
                mma<f16>(sums[d / 8], p, v.x, v.y);
                mma<f16>(sums[d / 8 + 1], p, v.z, v.w);
            }
        }
    }

    // Writes the result to `partial` if there is one, else to the output.
    __device__ void finish(const Job& job, const Queries& queries, Partial* partial) const {
#pragma unroll
        for (uint32_t side = 0; side < 2; ++side) {
            const float weight = sum_across<4>(weights[side]), scale = weight == 0 ? 0.0f : 1.0f / weight;
            if (query(side) >= queries.count) continue;
            if (partial && fragment_column() == 0) partial->log_weight[query(side)] = highest[side] + __log2f(weight);
            bf16* out = job.attended + queries.head(query(side)) * SIZE;
#pragma unroll
            for (uint32_t i = 0; i < SIZE / 8; ++i) {
                const float2 pair = {sums[i][side * 2] * scale, sums[i][side * 2 + 1] * scale};
                const uint32_t d = i * 8 + fragment_column();
                if (partial) {
                    *reinterpret_cast<float2*>(&partial->attended[query(side)][d]) = pair;
                } else {
                    *reinterpret_cast<uint32_t*>(out + d) = pack<bf16>(pair.x, pair.y);
                }
            }
        }
    }
};

// The mean of the splits' results, each weighted by its softmax's denominator.
template <uint32_t SIZE>
__device__ void merge(const Job& job, const Queries& queries, const Partial* partials, uint32_t splits) {
    for (uint32_t i = threadIdx.x * 4; i < queries.count * SIZE; i += THREADS * 4) {
        const uint32_t query = i / SIZE, d = i % SIZE;
        float highest = -INFINITY, total = 0;
        float4 sum = {};
#pragma unroll 8
        for (uint32_t s = 0; s < splits; ++s) highest = max(highest, __ldcg(&partials[s].log_weight[query]));
#pragma unroll 8
        for (uint32_t s = 0; s < splits; ++s) {
            const float weight = exp2f(__ldcg(&partials[s].log_weight[query]) - highest);
            sum = sum + __ldcg(reinterpret_cast<const float4*>(&partials[s].attended[query][d])) * weight;
            total += weight;
        }
        store4(job.attended + queries.head(query) * SIZE + d, sum * (1.0f / total));
    }
}

template <uint32_t SIZE>
__device__ void attend(const Job& job) {
    constexpr uint32_t KEYS = Tile<SIZE>::KEYS;
    __shared__ Tile<SIZE> tiles[2];
    const Queries queries(job);
    if (queries.count == 0) return;

    const uint32_t context = queries.entry(queries.count - 1) + 1;
    const uint32_t share = max(MIN_SPLIT_KEYS, ceil_div(context, gridDim.z * KEYS) * KEYS);
    const uint32_t splits = ceil_div(context, share), start = blockIdx.z * share, end = min(context, start + share);
    if (start >= context) return;

    tiles[0].start_copy(job, queries.span, start, end);
    WarpState<SIZE> state(job, queries);
    const uint32_t seen_by_all = min(queries.span.trunk, queries.entry(0) + 1);
#pragma unroll 1
    for (uint32_t key = start, stage = 0; key < end; key += KEYS, stage ^= 1) {
        await_copies<0>();
        if (key + KEYS < end) tiles[stage ^ 1].start_copy(job, queries.span, key + KEYS, end);
        if (warp_index() * 16 >= queries.count) continue;
        typename WarpState<SIZE>::Scores scores = {};
        state.score(scores, tiles[stage]);
        if (key + KEYS > seen_by_all) state.hide_unseen(scores, job.batch, queries.span, key);
        state.weigh(scores);
        state.add_values(scores, tiles[stage]);
    }

    const uint32_t team = blockIdx.y * gridDim.x + blockIdx.x;
    Partial* partials = job.partials + size_t(team) * gridDim.z;
    state.finish(job, queries, splits > 1 ? partials + blockIdx.z : nullptr);
    if (splits > 1 && is_last_to_arrive(job.arrivals + team, splits)) merge<SIZE>(job, queries, partials, splits);
}

}  // namespace attention

extern "C" __global__ void __launch_bounds__(attention::THREADS, 3) attend_64(const attention::Job job) {
    attention::attend<64>(job);
}

extern "C" __global__ void __launch_bounds__(attention::THREADS, 2) attend_128(const attention::Job job) {
    attention::attend<128>(job);
}
