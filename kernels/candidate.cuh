// How tokens are compared: the highest score wins, and among equals the lowest id.
#pragma once

#include "common.cuh"

// The reserved ids of Fault in src/backend/outcome.rs. Every token's id is below them.
constexpr uint32_t EMPTY_MASK = UINT32_MAX, NAN_OR_POSITIVE_INFINITY = UINT32_MAX - 1, NO_FINITE_SCORE = UINT32_MAX - 2;

// A score and its id in one integer, which is larger for the better of two, and 0 for none. A maximum of integers is
// the same in any order, so blocks can combine theirs with an atomic and every run still gives the same answer.
using Candidate = unsigned long long;

// An integer that sorts as the score does. NaN counts as +inf, so that either beats all else and is reported.
__device__ inline uint32_t sortable(float score) {
    const uint32_t bits = __float_as_uint(isnan(score) ? INFINITY : score);
    return score < 0 ? ~bits : bits | 0x80000000;
}

__device__ inline Candidate candidate(float score, uint32_t id) { return Candidate(sortable(score)) << 32 | ~id; }

__device__ inline uint32_t id_of(Candidate candidate) { return ~uint32_t(candidate); }
