// scores = Whead n, for the reads that score the whole head; masked_argmax.cu picks from them.
// Launch, requirements and bounds are those of product.cuh. A line is an entry of the batch's whole_head list, and a
// column is a token. The columns that round the vocabulary up to a multiple of 8 repeat its last token.
#include "batch.cuh"
#include "product.cuh"

struct HeadScores {
    Shape shape;
    const Batch* batch;
    const bf16* normed;  // [reads, depth]
    Matrix head;         // [vocabulary, depth]
    float* scores;       // [lines, columns]
    uint32_t vocabulary;

    __device__ const bf16* input(uint32_t line) const {
        return normed + size_t(batch->whole_head[line].read) * shape.depth;
    }

    __device__ WeightRow weights(uint32_t column) const { return head.row(min(column, vocabulary - 1)); }

    __device__ void finish(uint32_t line, uint32_t column, float8 sums) const {
        store8(scores + size_t(line) * shape.columns + column, sums);
    }
};

PRODUCT_KERNELS(head_scores, HeadScores)
