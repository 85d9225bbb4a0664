// The batch as the kernels see it; src/backend/cuda/staged.rs writes it. Every count and position comes from here and
// none from a kernel's arguments, so a recorded graph serves any batch that fits its grids.
#pragma once

#include <stdint.h>

constexpr uint32_t PAGE_SLOTS = 16;

// An array that lies later in the same block of memory.
template <class T>
struct List {
    uint32_t count;
    uint32_t offset;  // bytes from this struct to the first item

    __device__ const T& operator[](uint32_t index) const {
        return reinterpret_cast<const T*>(reinterpret_cast<const char*>(this) + offset)[index];
    }
};

// Row, Span and PageCopy are explained in src/backend/batch.rs.
struct Row {
    uint32_t token, position, slot;
};

struct Span {
    uint32_t first_row, rows, first_entry, first_page, trunk, first_subtree_end;
};

struct PageCopy {
    uint32_t from, to;
};

// Tap, Line and Subject are explained in src/backend/fitted.rs.
struct Tap {
    uint32_t block;
    float weight;
};

struct Line {
    uint32_t index, is_new;
};

struct Subject {
    uint32_t line, field;
};

constexpr uint32_t NO_SCORES = UINT32_MAX;

// One masked argmax.
struct Choice {
    const uint32_t* mask;  // id i is allowed when bit i % 32 of word i / 32 is set
    uint32_t read;         // the line of the head's input, and the place of the pick among the results
    uint32_t first_score;  // the place of the allowed scores among the results, or NO_SCORES
};

// What follows a Choice that samples or wants log-probabilities; src/backend/draw.rs explains the settings.
struct Draw : Choice {
    uint32_t allowed;
    uint32_t first_logprob;  // the place of the log-probabilities among the results, or NO_SCORES
    uint32_t listed;
    float temperature;
    uint32_t top_k;
    float top_p;
    uint32_t random;
};

struct Batch {
    List<Row> rows;
    List<uint32_t> read_rows;
    List<Choice> whole_head;
    List<Choice> allowed_rows;
    List<Draw> draws;
    List<Span> spans;
    List<uint32_t> pages;
    List<uint32_t> subtree_ends;
    List<PageCopy> copies;
    List<Tap> taps;
    List<Line> lines;
    List<Subject> subjects;
};
