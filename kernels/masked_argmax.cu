// The masked argmax: for each Choice, the allowed id with the highest score, as 4 bytes. Ties go to the lowest id, and
// a choice with no answer gets one of the reserved ids of Fault in src/backend/outcome.rs.
//
// Launch:   grid (choices, slices), block 256. The slices divide the mask's words.
// Requires: a zeroed Tally for each read, which is zero again afterwards; no bit set past the vocabulary.
#include "batch.cuh"
#include "candidate.cuh"
#include "weights.cuh"

namespace argmax {

constexpr uint32_t WARPS = 8;

__device__ inline uint32_t verdict(Candidate best) {
    if (best == 0) return EMPTY_MASK;
    if (best >> 32 == sortable(INFINITY)) return NAN_OR_POSITIVE_INFINITY;
    if (best >> 32 == sortable(-INFINITY)) return NO_FINITE_SCORE;
    return id_of(best);
}

// Where a choice's blocks meet.
struct Tally {
    Candidate best;
    uint32_t arrivals;
};

struct Job {
    const Batch* batch;
    Tally* tallies;     // [reads]
    uint32_t* results;  // a pick for each read, then the scores that were asked for
    uint32_t words;     // in a mask
};

// One warp's search through part `part` of `parts` of a choice's mask.
struct Search {
    const Job& job;
    const Choice choice;
    uint32_t start, end;  // words
    uint32_t rank = 0;    // allowed ids so far; counted from the mask's first word if scores are wanted
    Candidate best = 0;

    __device__ Search(const Job& job, Choice choice, uint32_t part, uint32_t parts) : job(job), choice(choice) {
        const uint32_t share = ceil_div(job.words, parts);
        start = min(job.words, part * share);
        end = min(job.words, start + share);
        if (choice.first_score == NO_SCORES) return;
        for (uint32_t i = lane_index(); i < start; i += WARP) rank += __popc(word(i));
        rank = sum_across(rank);
    }

    __device__ uint32_t word(uint32_t index) const { return __ldg(choice.mask + index); }

    __device__ void consider(uint32_t id, uint32_t id_rank, float score) {
        best = max(best, candidate(score, id));
        if (choice.first_score != NO_SCORES) job.results[choice.first_score + id_rank] = __float_as_uint(score);
    }

    // The whole block must call.
    __device__ void report() const {
        Tally& tally = job.tallies[choice.read];
        const Candidate warp_best = max_across(best);
        if (lane_index() == 0 && warp_best != 0) atomicMax(&tally.best, warp_best);
        if (is_last_to_arrive(&tally.arrivals, gridDim.y) && threadIdx.x == 0)
            job.results[choice.read] = verdict(atomicExch(&tally.best, 0));
    }
};

// A head whose inputs are of type T, as its rows are unless they are quantised.
template <class T>
struct Head {
    Matrix matrix;      // [vocabulary, depth]
    const float* bias;  // [vocabulary], or null
    const T* inputs;    // [reads, depth]
    uint32_t depth;     // a multiple of 8

    // The whole warp must call.
    __device__ float score(uint32_t id, uint32_t read) const {
        const T* input = inputs + size_t(read) * depth;
        float sum = 0;
        matrix.row(id).template for_each_chunk<T>(lane_index() * 8, WARP * 8, depth, [&](uint32_t k, float8 w) {
            const float8 x = load8(input + k);
            sum += dot(w.low, x.low) + dot(w.high, x.high);
        });
        return sum_across(sum) + (bias ? bias[id] : 0.0f);
    }
};

// Every warp of a block walks the same words, 32 at a time, and they take turns at the allowed ids. So ids that are
// neighbours, as the digits are, are scored side by side.
template <class T>
__device__ void pick_allowed_rows(const Job& job, const Head<T>& head) {
    if (blockIdx.x >= job.batch->allowed_rows.count) return;
    Search search(job, job.batch->allowed_rows[blockIdx.x], blockIdx.y, gridDim.y);
    for (uint32_t first = search.start; first < search.end; first += WARP) {
        const uint32_t word = first + lane_index() < search.end ? search.word(first + lane_index()) : 0;
        for (uint32_t holders = __ballot_sync(ALL_LANES, word != 0); holders != 0; holders &= holders - 1) {
            const uint32_t holder = __ffs(holders) - 1;
            for (uint32_t bits = __shfl_sync(ALL_LANES, word, holder); bits != 0; bits &= bits - 1, ++search.rank) {
                if (search.rank % WARPS != warp_index()) continue;
                const uint32_t id = (first + holder) * 32 + __ffs(bits) - 1;
                const float score = head.score(id, search.choice.read);
                if (lane_index() == 0) search.consider(id, search.rank, score);
            }
        }
    }
    search.report();
}

}  // namespace argmax

// Fused: reads the mask, scores only the rows of the head that it allows, and picks.
// Bound by: latency for a sparse mask; else memory bandwidth: time >= the allowed rows' bytes / bandwidth, for each
// choice.
extern "C" __global__ void __launch_bounds__(256)
    pick_allowed_rows(const argmax::Job job, const argmax::Head<bf16> head) {
    argmax::pick_allowed_rows(job, head);
}

// The same for a fitted head, whose rows are f32 and have a bias.
extern "C" __global__ void __launch_bounds__(256) pick_value(const argmax::Job job, const argmax::Head<float> head) {
    argmax::pick_allowed_rows(job, head);
}

// Picks from the scores of head_scores.cu. A warp takes a word at a time, and a lane one bit of it.
// Bound by: latency for few choices; else memory bandwidth, at 4 bytes for each allowed id.
extern "C" __global__ void __launch_bounds__(256)
    pick_from_scores(const argmax::Job job,
                     const float* __restrict__ scores,  // [choices, stride]
                     uint32_t stride) {
    using argmax::WARPS;
    if (blockIdx.x >= job.batch->whole_head.count) return;
    argmax::Search search(job, job.batch->whole_head[blockIdx.x], blockIdx.y * WARPS + warp_index(), gridDim.y * WARPS);
    const uint32_t bit = 1u << lane_index();
#pragma unroll 4
    for (uint32_t index = search.start; index < search.end; ++index) {
        const uint32_t word = search.word(index), id = index * 32 + lane_index();
        if (word & bit)
            search.consider(id, search.rank + __popc(word & (bit - 1)), scores[size_t(blockIdx.x) * stride + id]);
        search.rank += __popc(word);
    }
    search.report();
}
