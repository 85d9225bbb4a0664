// Matrices of weights, in bf16 or quantised. Every kernel reads its weights through this file.
//
// GGUF's blocks are not aligned, so src/backend/cuda/packing.rs moves their bits into one layout for all six types:
//
//   weight = scale · (code − zero) − minimum, where a code is four low bits and 0, 1, 2 or 4 high bits.
//
// A row is cut into stretches of four steps of four chunks of 8 weights. A lane's share of a stretch is the same chunk
// of every step, so the low bits of its 32 weights are one 16-byte load. Four rows make a band and lie together, so
// that even their scales fill a 32-byte sector. A band is a record for each stretch, and then the K types' factors:
//
//   record    low bits [row][share][step]     a word each: byte i has weight i, and above it weight 4 + i
//             high bits [row][share]          byte i of its words has those of weights i, 4 + i, 8 + i and so on
//             scales [row][step]              16 bits each, whose meaning is the matrix's Scaling
//   factors   [pair of stretches][row]        two f16: one for the scales, one for the minimums
#pragma once

#include "tensor_core.cuh"

constexpr uint32_t STEP = 4 * CHUNK, STEPS = 4, STRETCH = STEPS * STEP, BAND_ROWS = 4;

enum class Scaling : uint32_t {
    NONE,          // plain numbers, row after row
    DIRECT,        // Q8_0, Q4_0 and Q5_0: an f16
    WITH_MINIMUM,  // Q4_K and Q5_K: a byte for the scale and a byte for the minimum, each times its factor
    BY_HALVES,     // Q6_K: a signed byte for each half of the step, times the factor
};

struct Format {
    Scaling scaling;
    uint32_t high_bits, zero;
    uint32_t first_factor;  // bytes from the start of a band
};

// A lane's share of a stretch, as it is loaded.
struct Share {
    uint4 low, high;
    uint2 scales;
    uint32_t factors;
};

// Registers cannot be indexed, only chosen from.
__device__ inline uint32_t word_of(uint4 words, uint32_t index) {
    return index < 2 ? (index == 0 ? words.x : words.y) : (index == 2 ? words.z : words.w);
}

__device__ inline float low_f16(uint32_t bits) { return __half2float(__ushort_as_half(uint16_t(bits))); }

// The weights of four codes, a byte each. A byte below the top byte of 2²³ is the f32 2²³ + byte, and putting it
// there is faster than a conversion. Only the last subtraction rounds, so these are the f32 that the file stands for.
__device__ inline float4 weights_of(uint32_t codes, uint32_t zero, float scale, float minimum) {
    constexpr uint32_t TWO_TO_THE_23 = 0x4b000000;
    const auto weight = [&](uint32_t i) {
        const float code = __uint_as_float(__byte_perm(codes, TWO_TO_THE_23, 0x7440 + i));
        return scale * (code - __uint_as_float(TWO_TO_THE_23 + zero)) - minimum;
    };
    return {weight(0), weight(1), weight(2), weight(3)};
}

// Below, k is the place of a chunk's first weight in its row.
struct WeightRow {
    const uint8_t* start;  // of the row, or of its band if it is quantised
    uint32_t in_band;
    Format format;

    __device__ bool is_quantised() const { return format.scaling != Scaling::NONE; }

    __device__ const uint4* plain_chunk(uint32_t k) const { return reinterpret_cast<const uint4*>(start) + k / CHUNK; }

    // Starts to load the share that holds a chunk. Nothing waits for it until it is unpacked.
    __device__ Share fetch(uint32_t k) const {
        constexpr uint32_t SHARES = BAND_ROWS * 4;
        const uint32_t share = in_band * 4 + k / CHUNK % 4, high_bits = format.high_bits;
        const uint32_t record_bytes = SHARES * (sizeof(uint4) + 4 * high_bits) + BAND_ROWS * sizeof(uint2);
        const uint4* low = reinterpret_cast<const uint4*>(start + k / STRETCH * record_bytes);
        const uint32_t* high = reinterpret_cast<const uint32_t*>(low + SHARES);
        const uint2* scales = reinterpret_cast<const uint2*>(high + SHARES * high_bits);
        const uint32_t* factors = reinterpret_cast<const uint32_t*>(start + format.first_factor);

        Share loaded = {__ldg(low + share), {}, __ldg(scales + in_band), 0};
        if (high_bits == 1) loaded.high.x = __ldg(high + share);
        if (high_bits == 2) {
            const uint2 pair = __ldg(reinterpret_cast<const uint2*>(high) + share);
            loaded.high.x = pair.x;
            loaded.high.y = pair.y;
        }
        if (high_bits == 4) loaded.high = __ldg(reinterpret_cast<const uint4*>(high) + share);
        if (format.scaling != Scaling::DIRECT)
            loaded.factors = __ldg(factors + k / (2 * STRETCH) * BAND_ROWS + in_band);
        return loaded;
    }

    // A chunk of the share, rounded to bf16.
    __device__ uint4 unpack(const Share& share, uint32_t k) const {
        constexpr uint32_t EACH_BYTE = 0x01010101;
        const uint32_t step = k / STEP % STEPS, high_bits = format.high_bits, first_bit = step * 2 * high_bits;
        const uint32_t low = word_of(share.low, step), high = word_of(share.high, first_bit / 8) >> first_bit % 8;
        const auto codes = [&](uint32_t half) {
            const uint32_t high_mask = ((1 << high_bits) - 1) * EACH_BYTE;
            return (low >> half * 4 & 15 * EACH_BYTE) | (high >> half * high_bits & high_mask) << 4;
        };

        const uint32_t field = (step < 2 ? share.scales.x : share.scales.y) >> step % 2 * 16;
        const bool takes_second = format.scaling == Scaling::BY_HALVES && k % STEP >= STEP / 2;
        const float factored = low_f16(share.factors) * int8_t(takes_second ? field >> 8 : field);
        const float scale = format.scaling == Scaling::DIRECT ? low_f16(field) : factored;
        // A type with no minimums has a factor of 0 for them.
        const float minimum = low_f16(share.factors >> 16) * uint8_t(field >> 8);

        const float4 a = weights_of(codes(0), format.zero, scale, minimum);
        const float4 b = weights_of(codes(1), format.zero, scale, minimum);
        return {pack<bf16>(a.x, a.y), pack<bf16>(a.z, a.w), pack<bf16>(b.x, b.y), pack<bf16>(b.z, b.w)};
    }

    // Calls use(k, float8 weights) for k = first, first + stride, ... below end: for kernels that read few rows.
    // T is the type of a plain row's numbers, and f32 is never quantised.
    template <class T, class Use>
    __device__ void for_each_chunk(uint32_t first, uint32_t stride, uint32_t end, Use use) const {
        if (std::is_same_v<T, float> || !is_quantised()) {
#pragma unroll 4
            for (uint32_t k = first; k < end; k += stride) use(k, load8(reinterpret_cast<const T*>(start) + k));
            return;
        }
#pragma unroll 1
        for (uint32_t k = first; k < end; k += stride) {
            const uint4 pairs = unpack(fetch(k), k);
            use(k, float8{widen(pairs.x, pairs.y), widen(pairs.z, pairs.w)});
        }
    }
};

struct Matrix {
    const uint8_t* bytes;
    uint32_t row_bytes;
    Format format;

    __device__ WeightRow row(uint32_t index) const {
        const uint32_t in_band = format.scaling == Scaling::NONE ? 0 : index % BAND_ROWS;
        return {bytes + size_t(index - in_band) * row_bytes, in_band, format};
    }
};
