// fp32 activations times bf16 weights with AVX-512's bf16 instructions. Inputs are rounded to bf16, and sums are fp32.
//
// One matrix is broadcast as it lies, and the other is packed into panels. Transposed weights are the broadcast one,
// so a decoding step reads each weight once and there is no second copy of them.

#ifdef __AVX512BF16__
#include <immintrin.h>

#include "common.h"

#define TILE 8   // broadcast rows
#define PANEL 3  // vectors; with TILE rows, the sums fill 24 of the 32 registers

typedef __m512i Pairs;  // sixteen pairs of bf16 numbers that are neighbours in the inner dimension

typedef struct {
    int64_t inner;
    const uint16_t *weights;
    void *inputs;  // in bf16: [16 rows, pair] as Pairs if the weights are transposed, and else [row, inner]
} Term;

INLINE __mmask16 first_lanes(int64_t count) { return count >= 16 ? 0xFFFF : count > 0 ? (1 << count) - 1 : 0; }

// Eight vectors become sixteen halves: half i of the result has lane i of each vector.
INLINE void transpose(__m512 v[TILE]) {
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    for (int pass = 0; pass < 3; pass++) {
        __m512 mixed[TILE];
        for (int i = 0; i < TILE; i++) mixed[i] = _mm512_permutex2var_ps(v[i / 2], i % 2 ? high : low, v[i / 2 + 4]);
        for (int i = 0; i < TILE; i++) v[i] = mixed[i];
    }
}

// Up to 32 numbers. `count` is a multiple of 16.
INLINE Pairs rounded(const float *x, int64_t count) {
    return (Pairs)_mm512_cvtne2ps_pbh(_mm512_maskz_loadu_ps(first_lanes(count - 16), x + 16),
                                      _mm512_maskz_loadu_ps(first_lanes(count), x));
}

// Rows past the last are zeros, up to a multiple of 16.
static void round_inputs(const float *x, int64_t rows, int transposed, Term to) {
#pragma omp for
    for (int64_t m = 0; m < (rows + 15) / 16 * 16; m += TILE)
        for (int64_t k = 0; k < to.inner; k += 32) {
            int64_t count = least(32, to.inner - k);
            __m512 v[TILE];
            for (int i = 0; i < TILE; i++) v[i] = (__m512)rounded(x + (m + i) * to.inner + k, m + i < rows ? count : 0);
            if (!transposed) {
                for (int i = 0; i < TILE; i++)
                    _mm512_mask_storeu_ps((uint16_t *)to.inputs + (m + i) * to.inner + k, first_lanes(count / 2), v[i]);
                continue;
            }
            transpose(v);
            __m256 *halves = (__m256 *)((Pairs *)to.inputs + (m / 16 * to.inner + k) / 2) + m / TILE % 2;
            for (int i = 0; i < count / 4; i++)
                halves[4 * i] = _mm512_castps512_ps256(v[i]), halves[4 * i + 2] = _mm512_extractf32x8_ps(v[i], 1);
        }
}

// The panel is [vector, pair], of `width` times 16 columns of the weights.
static void pack_weights(const uint16_t *weights, int64_t stride, int64_t inner, int width, Pairs *panel) {
    for (int64_t k = 0; k < inner; k += 2, weights += 2 * stride)
        for (int v = 0; v < width; v++) {
            Pairs even = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)(weights + 16 * v)));
            Pairs odd = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)(weights + stride + 16 * v)));
            panel[(v * inner + k) / 2] = even | _mm512_slli_epi32(odd, 16);
            // The next panel, which is otherwise fetched a line at a time.
            for (int i = 0; i < 2; i++) __builtin_prefetch(weights + i * stride + 16 * (PANEL + v), 0, 2);
        }
}

// `next` is memory to fetch meanwhile, as much as the rows take.
INLINE void add_products(int width, const uint16_t *rows, const Pairs *panel, int64_t inner, const uint16_t *next,
                         __m512 sums[PANEL][TILE]) {
    for (int64_t k = 0; k < inner; k += 2, panel++) {
        __builtin_prefetch(next + TILE * k);
        for (int i = 0; i < TILE; i++) {
            __m512bh factor = (__m512bh)_mm512_set1_epi32(*(const int32_t *)(rows + i * inner + k));
            for (int v = 0; v < width; v++)
                sums[v][i] = _mm512_dpbf16_ps(sums[v][i], (__m512bh)panel[v * (inner / 2)], factor);
        }
    }
}

// Rows from m, and TILE columns from n.
INLINE void transposed_tile(int width, int count, const Term *terms, int64_t m, int64_t n, int64_t rows,
                            int64_t columns, float *out) {
    __m512 sums[PANEL][TILE] = {{{0}}};
    for (const Term *term = terms; term < terms + count; term++) {
        const uint16_t *weights = term->weights + n * term->inner;
        add_products(width, weights, (Pairs *)term->inputs + m / 16 * term->inner / 2, term->inner,
                     weights + TILE * term->inner, sums);
    }
    for (int v = 0; v < width; v++) {
        transpose(sums[v]);
        for (int i = 0; i < TILE; i++, m += 2) {
            if (m < rows) _mm256_storeu_ps(out + m * columns + n, _mm512_castps512_ps256(sums[v][i]));
            if (m + 1 < rows) _mm256_storeu_ps(out + (m + 1) * columns + n, _mm512_extractf32x8_ps(sums[v][i], 1));
        }
    }
}

// TILE rows from m, and columns from n.
INLINE void tile(int width, int count, const Term *terms, const Pairs *panel, int64_t m, int64_t n, int64_t rows,
                 int64_t columns, float *out) {
    __m512 sums[PANEL][TILE] = {{{0}}};
    for (int i = 0; i < TILE * width; i++) __builtin_prefetch(out + (m + i / width) * columns + n + i % width * 16, 0, 2);
    for (const Term *term = terms; term < terms + count; panel += PANEL * term++->inner / 2) {
        const uint16_t *inputs = (uint16_t *)term->inputs + m * term->inner;
        add_products(width, inputs, panel, term->inner, inputs + TILE * term->inner, sums);
    }
    for (int i = 0; i < TILE; i++)
        for (int v = 0; v < width; v++)
            if (m + i < rows) _mm512_storeu_ps(out + (m + i) * columns + n + 16 * v, sums[v][i]);
}

// Of the `left` rows or columns. Four vectors are two panels of two, since a panel of one is slow.
INLINE int panel_width(int64_t left) { return left > 16 * PANEL && left <= 64 ? 2 : least(PANEL, (left + 15) / 16); }

#define WITH_WIDTH(function, width, ...) \
    (width == 1 ? function(1, __VA_ARGS__) : width == 2 ? function(2, __VA_ARGS__) : function(PANEL, __VA_ARGS__))

// out = the sum of each term's inputs times its weights.
static void multiply(int count, const Term *terms, int64_t rows, int64_t columns, int transposed, Pairs *panel,
                     float *out) {
    if (transposed) {
#pragma omp for
        for (int64_t first = 0; first < columns; first += 2 * TILE)
            for (int64_t m = 0, width; m < rows; m += 16 * width) {
                width = panel_width(rows - m);
                for (int64_t row = m; row < least(rows, m + 16 * width); row++)
                    __builtin_prefetch(out + row * columns + first, 0, 2);
                for (int64_t n = first; n < first + 2 * TILE; n += TILE)
                    WITH_WIDTH(transposed_tile, width, count, terms, m, n, rows, columns, out);
            }
        return;
    }
#pragma omp for
    for (int64_t n = 0; n < columns; n += 16 * PANEL) {
        int width = least(PANEL, (columns - n) / 16);
        for (int64_t t = 0, at = 0; t < count; at += PANEL * terms[t++].inner / 2)
            pack_weights(terms[t].weights + n, columns, terms[t].inner, width, panel + at);
        for (int64_t m = 0; m < rows; m += TILE) WITH_WIDTH(tile, width, count, terms, panel, m, n, rows, columns, out);
    }
}

int matmul(const float *x, const uint16_t *weights, const uint16_t *into, const uint16_t *from, float *low_rank,
           float *out, int64_t rows, int64_t inner, int64_t columns, int64_t rank, int64_t transposed,
           int64_t threads) {
    if (!rows) return 1;
    int64_t vectors = (rows + 15) / 16, pairs = (inner + rank) / 2, each = transposed ? 0 : PANEL * pairs;
    Pairs *memory = aligned_alloc(64, (vectors * pairs + threads * each) * sizeof(Pairs));
    if (!memory) return 0;
    const Term down = {inner, into, memory};
    const Term terms[] = {{inner, weights, memory}, {rank, from, memory + vectors * inner / 2}};
#pragma omp parallel num_threads(threads)
    {
        Pairs *panel = memory + vectors * pairs + omp_get_thread_num() * each;
        round_inputs(x, rows, transposed, down);
        if (rank) {
            multiply(1, &down, rows, rank, transposed, panel, low_rank);
            round_inputs(low_rank, rows, transposed, terms[1]);
        }
        multiply(1 + !!rank, terms, rows, columns, transposed, panel, out);
    }
    free(memory);
    return 1;
}
#endif
