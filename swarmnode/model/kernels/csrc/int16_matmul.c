// fp32 activations times bf16 weights, in 16-bit integers, which AVX2 multiplies twice as fast as fp32.
//
// The inner dimension is cut into blocks. Within one, each row and column is scaled to the length NORM and
// rounded. By Cauchy-Schwarz no sum can then overflow 32 bits, and the rounding error is a fifth of bf16's.
// Weights are rounded as they are read, so there is no second copy of them.

#if defined __AVX2__ && !defined __AVX512BF16__
#include <immintrin.h>

#include "common.h"

#define NORM 32700.0f
#define BLOCK 768  // a panel of 16 columns then fits in the first-level cache
#define TILE 6     // rows; with 16 columns, the sums fill 12 of the 16 registers
#define FEW 3
#define TINY 1e-30f

typedef __m256i Pairs;  // eight pairs of 16-bit numbers that are neighbours in the inner dimension

static inline Pairs load(const void *from) { return _mm256_loadu_si256(from); }
static inline __m256 first(Pairs bf16) { return (__m256)_mm256_slli_epi32(bf16, 16); }
static inline __m256 second(Pairs bf16) { return (__m256)(bf16 & _mm256_set1_epi32(-65536)); }

// Returns the factor that undoes the scaling.
static float round_row(const float *row, int64_t count, int16_t *rounded) {
    __m256 low = {0}, high = {0};
    for (int64_t k = 0; k < count; k += 16) {
        __m256 a = _mm256_loadu_ps(row + k), b = _mm256_loadu_ps(row + k + 8);
        low += a * a, high += b * b;
    }
    low += high;
    float length = sqrtf(low[0] + low[1] + low[2] + low[3] + low[4] + low[5] + low[6] + low[7] + TINY);
    float scale = NORM / length;
    for (int64_t k = 0; k < count; k += 16) {
        Pairs packed = _mm256_packs_epi32(_mm256_cvtps_epi32(_mm256_loadu_ps(row + k) * scale),
                                          _mm256_cvtps_epi32(_mm256_loadu_ps(row + k + 8) * scale));
        _mm256_storeu_si256((Pairs *)(rounded + k), _mm256_permute4x64_epi64(packed, 0xD8));
    }
    return length / NORM;
}

// The panel's 16 columns are rows of the weights.
static void read_rows(const uint16_t *weights, int64_t stride, int64_t count, Pairs *panel) {
    for (int half = 0; half < 2; half++, weights += 8 * stride)
        for (int64_t k = 0; k < count; k += 16) {
            Pairs twos[8], fours[8], *to = panel + k + half;
            for (int i = 0; i < 8; i += 2) {
                Pairs a = load(weights + i * stride + k), b = load(weights + (i + 1) * stride + k);
                twos[i] = _mm256_unpacklo_epi32(a, b), twos[i + 1] = _mm256_unpackhi_epi32(a, b);
            }
            for (int i = 0; i < 4; i++) {
                int from = i / 2 * 4 + i % 2;
                fours[2 * i] = _mm256_unpacklo_epi64(twos[from], twos[from + 2]);
                fours[2 * i + 1] = _mm256_unpackhi_epi64(twos[from], twos[from + 2]);
            }
            for (int i = 0; i < 4; i++) {
                to[2 * i] = _mm256_permute2x128_si256(fours[i], fours[i + 4], 0x20);
                to[2 * i + 8] = _mm256_permute2x128_si256(fours[i], fours[i + 4], 0x31);
            }
        }
}

// The panel's 16 columns are columns of the weights.
static void read_columns(const uint16_t *weights, int64_t stride, int64_t count, Pairs *panel) {
    for (int64_t k = 0; k < count; k += 2, weights += 2 * stride) {
        Pairs a = load(weights), b = load(weights + stride);
        Pairs low = _mm256_unpacklo_epi16(a, b), high = _mm256_unpackhi_epi16(a, b);
        panel[k] = _mm256_permute2x128_si256(low, high, 0x20);
        panel[k + 1] = _mm256_permute2x128_si256(low, high, 0x31);
        __builtin_prefetch(weights + 32, 0, 2), __builtin_prefetch(weights + stride + 32, 0, 2);
    }
}

// In place, from bf16. `factors` undo the scaling. `next` is memory to fetch meanwhile.
static void round_panel(Pairs *panel, int64_t count, __m256 factors[2], const char *next) {
    const __m256 shift = _mm256_set1_ps(0x1.8p23f);  // adding it leaves the nearest integer in the low bits
    __m256 squares[4] = {{0}}, scales[2];
    for (int64_t k = 0; k < count; k += 2)
        for (int half = 0; half < 2; half++) {
            __m256 a = first(panel[k + half]), b = second(panel[k + half]);
            squares[half] += a * a, squares[half + 2] += b * b;
        }
    for (int half = 0; half < 2; half++) {
        factors[half] = _mm256_sqrt_ps(squares[half] + squares[half + 2] + TINY) / NORM;
        scales[half] = 1.0f / factors[half];
    }
    for (int64_t k = 0; k < count; k += 2) {
        __builtin_prefetch(next + 32 * k, 0, 2);
        for (int half = 0; half < 2; half++) {
            Pairs a = (Pairs)_mm256_fmadd_ps(first(panel[k + half]), scales[half], shift);
            Pairs b = (Pairs)_mm256_fmadd_ps(second(panel[k + half]), scales[half], shift);
            panel[k + half] = _mm256_blend_epi16(a, _mm256_slli_epi32(b, 16), 0xAA);
        }
    }
}

// Sums row i of x times the panel in registers ymm<left> and ymm<right>. Compilers spill some of the twelve.
#define EACH_ROW(DO) DO(0, 0, 1) DO(1, 2, 3) DO(2, 4, 5) DO(3, 6, 7) DO(4, 8, 9) DO(5, 10, 11)
#define CLEAR(i, left, right) "vpxor %%ymm0, %%ymm0, %%ymm" #left "; vpxor %%ymm0, %%ymm0, %%ymm" #right "\n"
#define ADD(i, left, right)                                                          \
    ".if " #i " < %c[rows]; vpbroadcastd " #i " * %c[row] + 4 * \\k(%[x]), %%ymm14\n" \
    "vpmaddwd %%ymm12, %%ymm14, %%ymm15; vpaddd %%ymm15, %%ymm" #left ", %%ymm" #left "\n" \
    "vpmaddwd %%ymm13, %%ymm14, %%ymm14; vpaddd %%ymm14, %%ymm" #right ", %%ymm" #right "; .endif\n"
#define STORE(i, left, right) \
    "vmovdqa %%ymm" #left ", 32 * " #left "(%[sums]); vmovdqa %%ymm" #right ", 32 * " #right "(%[sums])\n"

INLINE void tile(int rows, const int16_t *x, const float *x_factors,
                                                       int64_t count, const Pairs *panel,
                                                       const __m256 *factors, const __m256 *so_far,
                                                       float *out, int64_t stride) {
    Pairs sums[2 * TILE];
    __asm__ volatile(EACH_ROW(CLEAR)
                     "1: .irp k, 0, 1, 2, 3\n"
                     "vmovdqa 64 * \\k(%[panel]), %%ymm12; vmovdqa 64 * \\k + 32(%[panel]), %%ymm13\n"
                     EACH_ROW(ADD)
                     ".endr; add $16, %[x]; add $256, %[panel]; sub $8, %[count]; jg 1b\n"
                     EACH_ROW(STORE)
                     : [x] "+&r"(x), [panel] "+&r"(panel), [count] "+&r"(count)
                     : [sums] "r"(sums), [rows] "i"(rows), [row] "i"(2 * BLOCK)
                     : "memory", "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
                       "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
    for (int i = 0; i < 2 * rows; i++) {
        __m256 value = _mm256_cvtepi32_ps(sums[i]) * factors[i % 2] * x_factors[i / 2];
        if (so_far) value += so_far[i];
        _mm256_storeu_ps(out + i / 2 * stride + i % 2 * 8, value);
    }
}

typedef struct {
    int64_t inner, size;  // of the inner dimension, and of its blocks
    float *factors;       // [block, row]
    int16_t *values;      // [block, row, BLOCK]
} Rounded;

static Rounded allocate(int64_t rows, int64_t inner) {
    int64_t blocks = (inner + BLOCK - 1) / BLOCK;
    float *factors = malloc(blocks * rows * (sizeof(float) + BLOCK * sizeof(int16_t)));
    return (Rounded){inner, ((inner + blocks - 1) / blocks + 15) / 16 * 16, factors, (int16_t *)(factors + blocks * rows)};
}

static void round_rows(const float *x, int64_t rows, Rounded to) {
#pragma omp for
    for (int64_t row = 0; row < rows; row++)
        for (int64_t k = 0, at = row; k < to.inner; k += to.size, at += rows)
            to.factors[at] = round_row(x + row * to.inner + k, least(to.size, to.inner - k), to.values + at * BLOCK);
}

// out = the sum of inputs[t] times weights[t]. `partial` has room for one panel's sums.
static void multiply(int terms, const Rounded *inputs, const uint16_t *const *weights, int64_t rows, int64_t columns,
                     int transposed, __m256 *partial, float *out) {
    Pairs panel[BLOCK];
    __m256 factors[2];
#pragma omp for
    for (int64_t n = 0; n < columns; n += 16)
        for (int t = 0; t < terms; t++) {
            Rounded x = inputs[t];
            for (int64_t k = 0, at = 0; k < x.inner; k += x.size, at += rows) {
                int64_t count = least(x.size, x.inner - k), is_last = t == terms - 1 && k + count == x.inner;
                if (transposed) read_rows(weights[t] + n * x.inner + k, x.inner, count, panel);
                else read_columns(weights[t] + k * columns + n, columns, count, panel);
                round_panel(panel, count, factors, transposed ? (void *)(weights[t] + (n + 16) * x.inner + 16 * k) : panel);
                for (int64_t m = 0; m < rows; m += TILE) {
                    float *to = is_last ? out + m * columns + n : (float *)(partial + 2 * m);
#define TILE_OF(height)                                                                                         \
    tile(height, x.values + (at + m) * BLOCK, x.factors + at + m, count, panel, factors, t || k ? partial + 2 * m : NULL, \
         to, is_last ? columns : 16)
                    switch (rows - m) {
                    case 1: TILE_OF(1); break;
                    case 2: TILE_OF(2); break;
                    case 3: TILE_OF(3); break;
                    case 4: TILE_OF(4); break;
                    case 5: TILE_OF(5); break;
                    default: TILE_OF(6);
                    }
                }
            }
        }
}

// out = x @ weights.T, or that is added to it, in fp32. For so few rows, rounding the weights would not pay.
INLINE void multiply_few(int rows, const float *x, const uint16_t *weights, int64_t inner, int64_t columns, int adds,
                         float *out) {
#pragma omp for
    for (int64_t n = 0; n < columns; n += 4) {
        Floats sums[4][FEW] = {{{0}}};
        for (int64_t k = 0; k < inner; k += 8) {
            __builtin_prefetch(weights + (n + 8) * inner + 4 * k);
            for (int j = 0; j < 4; j++) {
                __m128i bf16 = _mm_loadu_si128((const __m128i *)(weights + (n + j) * inner + k));
                Floats widened = first(_mm256_cvtepu16_epi32(bf16));
                for (int i = 0; i < rows; i++) sums[j][i] += widened * AT(x + i * inner + k);
            }
        }
        for (int i = 0; i < rows; i++)
            for (int j = 0; j < 4; j++)
                out[i * columns + n + j] = total(sums[j][i]) + (adds ? out[i * columns + n + j] : 0);
    }
}

static void few_rows(int64_t rows, const float *x, const uint16_t *weights, int64_t inner, int64_t columns, int adds,
                     float *out) {
    if (rows == 1) multiply_few(1, x, weights, inner, columns, adds, out);
    else if (rows == 2) multiply_few(2, x, weights, inner, columns, adds, out);
    else multiply_few(FEW, x, weights, inner, columns, adds, out);
}

int matmul(const float *x, const uint16_t *weights, const uint16_t *into, const uint16_t *from, float *low_rank,
           float *out, int64_t rows, int64_t inner, int64_t columns, int64_t rank, int64_t transposed,
           int64_t threads) {
    if (!rows) return 1;
    if (transposed && rows <= FEW) {
#pragma omp parallel num_threads(threads)
        {
            few_rows(rows, x, weights, inner, columns, 0, out);
            if (rank) few_rows(rows, x, into, inner, rank, 0, low_rank), few_rows(rows, low_rank, from, rank, columns, 1, out);
        }
        return 1;
    }
    Rounded wide = allocate(rows, inner), narrow = rank ? allocate(rows, rank) : (Rounded){0};
    __m256 *partials = aligned_alloc(64, threads * rows * 64);
    int fits = wide.factors && (narrow.factors || !rank) && partials;
    if (fits)
#pragma omp parallel num_threads(threads)
    {
        __m256 *partial = partials + omp_get_thread_num() * 2 * rows;
        round_rows(x, rows, wide);
        if (rank) {
            multiply(1, &wide, &into, rows, rank, transposed, partial, low_rank);
            round_rows(low_rank, rows, narrow);
        }
        // The long term comes last, so that its work hides the scattered writes.
        const Rounded inputs[] = {narrow, wide};
        const uint16_t *matrices[] = {from, weights};
        multiply(1 + !!rank, inputs + !rank, matrices + !rank, rows, columns, transposed, partial, out);
    }
    free(wide.factors), free(narrow.factors), free(partials);
    return fits;
}
#endif
