// Sampling and log-probabilities, by the rules in src/backend/draw.rs. It follows the masked argmax, which has left
// each Draw's allowed scores among the results, lowest id first; a token's place there is its *rank*. Nothing is
// sorted: the least weight that top-k or top-p keeps is found bit by bit, with one sum over the scores for each bit.
//
// Launch:   grid (draws), block 512.
// Bound by: one SM's bandwidth from L2: 4 bytes an allowed token for each sum. A draw takes 3 sums, top-k and top-p
//           32 more each, and a listed token one.
#include "batch.cuh"
#include "candidate.cuh"

namespace sampling {

constexpr uint32_t WARPS = 16, THREADS = WARPS * WARP;
constexpr float FULL_WEIGHT = 1u << 31;

using Total = unsigned long long;

// The sum or maximum of `amount(i)` for i below `count`, in every thread. Here and below, the whole block must call.
template <bool IS_SUM, class Amount>
__device__ Total reduce(uint32_t count, Amount amount) {
    __shared__ Total of_warp[WARPS];
    Total own = 0;
#pragma unroll 8
    for (uint32_t i = threadIdx.x; i < count; i += THREADS) own = IS_SUM ? own + amount(i) : max(own, Total(amount(i)));
    own = IS_SUM ? sum_across(own) : max_across(own);
    if (lane_index() == 0) of_warp[warp_index()] = own;
    __syncthreads();
    own = of_warp[lane_index() % WARPS];
    __syncthreads();
    return IS_SUM ? sum_across<WARPS>(own) : max_across<WARPS>(own);
}

struct Place {
    uint32_t index, within;
};

// Where `target` falls when the amounts are laid end to end. It must be below their sum.
template <class Amount>
__device__ Place locate(uint32_t count, Total target, Amount amount) {
    __shared__ Total of_thread[THREADS];
    __shared__ Place found;
    const uint32_t share = ceil_div(count, THREADS);
    Total own = 0;
    for (uint32_t i = threadIdx.x * share; i < min(count, (threadIdx.x + 1) * share); ++i) own += amount(i);
    of_thread[threadIdx.x] = own;
    __syncthreads();
    if (threadIdx.x == 0) {
        uint32_t index = 0;
        while (target >= of_thread[index]) target -= of_thread[index++];
        for (index *= share; target >= amount(index); ++index) target -= amount(index);
        found = {index, uint32_t(target)};
    }
    __syncthreads();
    return found;
}

// One Draw's allowed tokens.
struct Allowed {
    const Draw& draw;
    const float* scores;
    uint32_t words;  // in the mask

    __device__ uint32_t id_at(uint32_t rank) const {
        const Place word = locate(words, rank, [&](uint32_t index) { return uint32_t(__popc(draw.mask[index])); });
        return word.index * 32 + __fns(draw.mask[word.index], 0, word.within + 1);
    }

    // The best of those that are worse than `limit`, with its rank for an id.
    __device__ Candidate best_below(Candidate limit) const {
        return reduce<false>(draw.allowed, [&](uint32_t rank) {
            const Candidate own = candidate(scores[rank], rank);
            return own < limit ? own : 0;
        });
    }
};

struct Weights {
    const Allowed& tokens;
    float highest, coldness;

    // 0 for a token lighter than `least`.
    __device__ uint32_t of(uint32_t rank, uint32_t least) const {
        const uint32_t weight = __expf((tokens.scores[rank] - highest) * coldness) * FULL_WEIGHT + 0.5f;
        return weight >= least ? weight : 0;
    }

    __device__ Total count(uint32_t least) const {
        return reduce<true>(tokens.draw.allowed, [&](uint32_t rank) { return uint32_t(of(rank, least) > 0); });
    }

    __device__ Total total(uint32_t least) const {
        return reduce<true>(tokens.draw.allowed, [&](uint32_t rank) { return of(rank, least); });
    }
};

// The highest number for which `is_enough` holds, given that it holds for every lower one; else 0.
template <class Test>
__device__ uint32_t highest_where(Test is_enough) {
    uint32_t found = 0;
#pragma unroll 1
    for (uint32_t bit = 1u << 31; bit != 0; bit /= 2)
        if (is_enough(found | bit)) found |= bit;
    return found;
}

__device__ inline uint32_t drawn_rank(const Draw& draw, const Weights& weights) {
    uint32_t least = 0;
    if (draw.top_k > 0 && draw.top_k < draw.allowed)
        least = highest_where([&](uint32_t weight) { return weights.count(weight) >= draw.top_k; });
    if (draw.top_p < 1) {
        const Total total = weights.total(least), needed = min(max(Total(draw.top_p * total), Total(1)), total);
        least = highest_where([&](uint32_t weight) { return weights.total(weight) >= needed; });
    }
    const Total target = __umul64hi(weights.total(least), Total(draw.random) << 32);
    return locate(draw.allowed, target, [&](uint32_t rank) { return weights.of(rank, least); }).index;
}

// Writes the chosen token's log-probability, then an id and a log-probability for each listed token.
__device__ inline void list(uint32_t* out, const Allowed& tokens, float highest, uint32_t chosen) {
    const float log_total = __logf(Weights{tokens, highest, 1}.total(0) / FULL_WEIGHT);
    const auto logprob = [&](uint32_t rank) { return __float_as_uint(tokens.scores[rank] - highest - log_total); };
    if (threadIdx.x == 0) out[0] = logprob(chosen);
    Candidate last = ~Candidate(0);
    for (uint32_t place = 0; place < tokens.draw.listed; ++place) {
        last = tokens.best_below(last);
        const uint32_t id = tokens.id_at(id_of(last));
        if (threadIdx.x == 0) out[1 + 2 * place] = id, out[2 + 2 * place] = logprob(id_of(last));
    }
}

}  // namespace sampling

extern "C" __global__ void __launch_bounds__(sampling::THREADS, 2)
    draw(const Batch* batch,
         uint32_t* results,  // as the masked argmax left them
         uint32_t words) {   // in a mask
    using namespace sampling;
    if (blockIdx.x >= batch->draws.count) return;
    const Draw& draw = batch->draws[blockIdx.x];
    if (results[draw.read] >= NO_FINITE_SCORE) {
        // The fault stands. The host fetches the list's words all the same.
        if (draw.first_logprob != NO_SCORES && threadIdx.x <= 2 * draw.listed)
            results[draw.first_logprob + threadIdx.x] = 0;
        return;
    }
    const Allowed tokens{draw, reinterpret_cast<const float*>(results + draw.first_score), words};
    uint32_t chosen = id_of(tokens.best_below(~Candidate(0)));
    const float highest = tokens.scores[chosen];
    if (draw.temperature > 0) {
        chosen = drawn_rank(draw, Weights{tokens, highest, 1 / draw.temperature});
        const uint32_t id = tokens.id_at(chosen);
        if (threadIdx.x == 0) results[draw.read] = id;
    }
    if (draw.first_logprob != NO_SCORES) list(results + draw.first_logprob, tokens, highest, chosen);
}
