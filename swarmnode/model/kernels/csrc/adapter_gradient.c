// The gradient of one of an adapter's matrices: out = scale * narrow.T @ wide, in fp32.

#include "common.h"

#define TOKENS 16  // at a time, so that the CPU can prefetch each one's row
#define RANKS 8

// `columns` is a multiple of 16, and `out` has `rank` rows, rounded up to a multiple of RANKS.
int adapter_gradient(const float *narrow, const float *wide, float *out, int64_t narrow_stride, int64_t wide_stride,
                     int64_t tokens, int64_t rank, int64_t columns, int64_t threads, float scale) {
#pragma omp parallel num_threads(threads)
    for (int64_t first = 0; first < tokens; first += TOKENS) {
        int64_t count = least(TOKENS, tokens - first), padded = (rank + RANKS - 1) / RANKS * RANKS;
        float factors[padded / RANKS][TOKENS][RANKS];
        for (int64_t t = 0; t < count; t++)
            for (int64_t r = 0; r < padded; r++)
                factors[r / RANKS][t][r % RANKS] = r < rank ? scale * narrow[(first + t) * narrow_stride + r] : 0;
        // A static schedule gives a thread the same columns every time, so none need wait.
#pragma omp for schedule(static) nowait
        for (int64_t j = 0; j < columns; j += LANES)
            for (int64_t i = 0; i < padded; i += RANKS) {
                Floats sums[RANKS];
                for (int r = 0; r < RANKS; r++) sums[r] = first ? AT(out + (i + r) * columns + j) : (Floats){0};
                for (int64_t t = 0; t < count; t++) {
                    const float *from = wide + (first + t) * wide_stride + j;
                    __builtin_prefetch(from + TOKENS * wide_stride, 0, 2);
                    for (int r = 0; r < RANKS; r++) sums[r] += factors[i / RANKS][t][r] * AT(from);
                }
                for (int r = 0; r < RANKS; r++) AT(out + (i + r) * columns + j) = sums[r];
            }
    }
    return 1;
}
