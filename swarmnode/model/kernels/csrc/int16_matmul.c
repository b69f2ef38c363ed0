// fp32 activations times bf16 weights, in 16-bit integers, which AVX2 and AVX-512 VNNI multiply faster than fp32.
//
// The inner dimension is cut into blocks. Within one, each row and column is scaled to the length NORM and
// rounded. By Cauchy-Schwarz no sum can then overflow 32 bits, and the rounding error is a fifth of bf16's.
// Weights are rounded as they are read, so there is no second copy of them.

#if defined __AVX2__ && !defined __AVX512BF16__
#include <immintrin.h>

#include "common.h"

#define NORM 32700.0f
#define WIDTH (2 * LANES)      // columns of a panel, which is [pair, two vectors]
#define BLOCK (12288 / WIDTH)  // a panel then fits in the first-level cache
#define STEP (WIDTH / 8)       // `Pairs` across a panel
#define FEW 3
#define TINY 1e-30f

typedef __m256i Pairs;  // eight pairs of 16-bit numbers that are neighbours in the inner dimension
typedef int32_t Integers __attribute__((vector_size(4 * LANES)));

INLINE Pairs load(const void *from) { return _mm256_loadu_si256(from); }
INLINE Floats first(Words bf16) { return (Floats)(bf16 << 16); }
INLINE Floats second(Words bf16) { return (Floats)(bf16 & 0xFFFF0000); }
#if LANES == 16
INLINE Floats square_root(Floats x) { return _mm512_sqrt_ps(x); }
INLINE Floats widen(const uint16_t *bf16) { return first((Words)_mm512_cvtepu16_epi32(load(bf16))); }
INLINE Words low_halves(Floats a, Floats b) {
    return (Words)_mm512_mask_blend_epi16(0xAAAAAAAA, (__m512i)a, (__m512i)((Words)b << 16));
}
#else
INLINE Floats square_root(Floats x) { return _mm256_sqrt_ps(x); }
INLINE Floats widen(const uint16_t *bf16) { return first((Words)_mm256_cvtepu16_epi32(_mm_loadu_si128((void *)bf16))); }
INLINE Words low_halves(Floats a, Floats b) { return (Words)_mm256_blend_epi16((Pairs)a, (Pairs)((Words)b << 16), 0xAA); }
#endif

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

// Fills 16 columns of a panel, which are rows of the weights.
static void read_rows(const uint16_t *weights, int64_t stride, int64_t count, Pairs *panel) {
    for (int half = 0; half < 2; half++, weights += 8 * stride)
        for (int64_t k = 0; k < count; k += 16) {
            Pairs twos[8], fours[8], *to = panel + k / 2 * STEP + half;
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
                to[STEP * i] = _mm256_permute2x128_si256(fours[i], fours[i + 4], 0x20);
                to[STEP * (i + 4)] = _mm256_permute2x128_si256(fours[i], fours[i + 4], 0x31);
            }
        }
}

// Fills 16 columns of a panel, which are columns of the weights.
static void read_columns(const uint16_t *weights, int64_t stride, int64_t count, Pairs *panel) {
    for (int64_t k = 0; k < count; k += 2, weights += 2 * stride, panel += STEP) {
        Pairs a = load(weights), b = load(weights + stride);
        Pairs low = _mm256_unpacklo_epi16(a, b), high = _mm256_unpackhi_epi16(a, b);
        panel[0] = _mm256_permute2x128_si256(low, high, 0x20);
        panel[1] = _mm256_permute2x128_si256(low, high, 0x31);
        __builtin_prefetch(weights + 32, 0, 2), __builtin_prefetch(weights + stride + 32, 0, 2);
    }
}

// In place, from bf16. `factors` undo the scaling. `next` is memory to fetch meanwhile.
static void round_panel(Words *panel, int64_t count, Floats factors[2], const char *next) {
    const float shift = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
    Floats squares[4][2] = {{{0}}}, scales[2];
    for (int64_t pair = 0; pair < count / 2; pair += 2)
        for (int i = 0; i < 2; i++)
            for (int c = 0; c < 2; c++) {
                Floats a = first(panel[(pair + i) * 2 + c]), b = second(panel[(pair + i) * 2 + c]);
                squares[i][c] += a * a, squares[i + 2][c] += b * b;
            }
    for (int c = 0; c < 2; c++) {
        factors[c] = square_root(squares[0][c] + squares[1][c] + squares[2][c] + squares[3][c] + TINY) / NORM;
        scales[c] = 1.0f / factors[c];
    }
    for (int64_t pair = 0; pair < count / 2; pair++, panel += 2) {
        for (int line = 0; line < WIDTH / 16; line++) __builtin_prefetch(next + 4 * WIDTH * pair + 64 * line, 0, 2);
        for (int c = 0; c < 2; c++)
            panel[c] = low_halves(first(panel[c]) * scales[c] + shift, second(panel[c]) * scales[c] + shift);
    }
}

#ifdef __AVX512VNNI__
#define TILE 12  // rows; the sums fill 24 of the 32 registers

INLINE void add_up(int rows, const int16_t *x, int64_t count, const Pairs *panel, Integers *sums) {
    __m512i held[2 * TILE] = {{0}};
    for (int64_t k = 0; k < count; k += 2, panel += STEP) {
        __m512i left = _mm512_load_si512(panel), right = _mm512_load_si512(panel + 2);
#pragma GCC unroll 12
        for (int i = 0; i < rows; i++)  // with the intrinsic, compilers spill the sums
            __asm__("vpdpwssd %4, %2, %0; vpdpwssd %4, %3, %1"
                    : "+&v"(held[2 * i]), "+&v"(held[2 * i + 1])
                    : "v"(left), "v"(right), "v"(_mm512_set1_epi32(*(int32_t *)(x + i * BLOCK + k))));
    }
#pragma GCC unroll 24
    for (int i = 0; i < 2 * rows; i++) sums[i] = (Integers)held[i];
}
#else
#define TILE 6  // rows; the sums fill 12 of the 16 registers

// Sums row i of x times the panel in registers ymm<left> and ymm<right>. Compilers spill some of the twelve.
#define EACH_ROW(DO) DO(0, 0, 1) DO(1, 2, 3) DO(2, 4, 5) DO(3, 6, 7) DO(4, 8, 9) DO(5, 10, 11)
#define CLEAR(i, left, right) "vpxor %%ymm0, %%ymm0, %%ymm" #left "; vpxor %%ymm0, %%ymm0, %%ymm" #right "\n"
#define ADD(i, left, right)                                                          \
    ".if " #i " < %c[rows]; vpbroadcastd " #i " * %c[row] + 4 * \\k(%[x]), %%ymm14\n" \
    "vpmaddwd %%ymm12, %%ymm14, %%ymm15; vpaddd %%ymm15, %%ymm" #left ", %%ymm" #left "\n" \
    "vpmaddwd %%ymm13, %%ymm14, %%ymm14; vpaddd %%ymm14, %%ymm" #right ", %%ymm" #right "; .endif\n"
#define STORE(i, left, right) \
    "vmovdqa %%ymm" #left ", 32 * " #left "(%[sums]); vmovdqa %%ymm" #right ", 32 * " #right "(%[sums])\n"

INLINE void add_up(int rows, const int16_t *x, int64_t count, const Pairs *panel, Integers *sums) {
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
}
#endif

// A row's second vector goes `right` floats after its first.
INLINE void tile(int rows, const int16_t *x, const float *x_factors, int64_t count, const Pairs *panel,
                 const Floats *factors, const Floats *so_far, float *out, int64_t stride, int64_t right) {
    Integers sums[2 * TILE];
    add_up(rows, x, count, panel, sums);
    for (int i = 0; i < 2 * rows; i++) {
        Floats value = __builtin_convertvector(sums[i], Floats) * factors[i % 2] * x_factors[i / 2];
        AT(out + i / 2 * stride + i % 2 * right) = so_far ? value + so_far[i] : value;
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
                     int transposed, Floats *partial, float *out) {
    _Alignas(64) Pairs panel[BLOCK / 2 * STEP];
    Floats factors[2];
#pragma omp for
    for (int64_t n = 0; n < columns; n += WIDTH)
        for (int t = 0; t < terms; t++) {
            Rounded x = inputs[t];
            for (int64_t k = 0, at = 0; k < x.inner; k += x.size, at += rows) {
                int64_t count = least(x.size, x.inner - k), is_last = t == terms - 1 && k + count == x.inner;
                int64_t right = n + LANES < columns ? LANES : 0;  // a last half panel is computed twice
                for (int half = 0; half < WIDTH / 16; half++) {
                    int64_t column = n + half * right;
                    if (transposed) read_rows(weights[t] + column * x.inner + k, x.inner, count, panel + 2 * half);
                    else read_columns(weights[t] + k * columns + column, columns, count, panel + 2 * half);
                }
                const void *next = transposed ? (void *)(weights[t] + (n + WIDTH) * x.inner + WIDTH * k) : panel;
                round_panel((Words *)panel, count, factors, next);
                for (int64_t m = 0; m < rows;) {
                    Floats *sums = partial + 2 * m;
                    float *to = is_last ? out + m * columns + n : (float *)sums;
#define TILE_OF(height)                                                                                           \
    if (height <= TILE && height <= rows - m) {                                                                   \
        tile(height, x.values + (at + m) * BLOCK, x.factors + at + m, count, panel, factors, t || k ? sums : NULL, \
             to, is_last ? columns : WIDTH, is_last ? right : LANES);                                             \
        m += height;                                                                                              \
        continue;                                                                                                 \
    }
                    TILE_OF(12) TILE_OF(8) TILE_OF(6) TILE_OF(5) TILE_OF(4) TILE_OF(3) TILE_OF(2) TILE_OF(1)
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
        for (int64_t k = 0; k < inner; k += LANES) {
            for (int line = 0; line < LANES / 8; line++) __builtin_prefetch(weights + (n + 8) * inner + 4 * k + 32 * line);
            for (int j = 0; j < 4; j++) {
                Floats widened = widen(weights + (n + j) * inner + k);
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
    Floats *partials = aligned_alloc(64, threads * rows * 2 * sizeof(Floats));
    int fits = wide.factors && (narrow.factors || !rank) && partials;
    if (fits)
#pragma omp parallel num_threads(threads)
    {
        Floats *partial = partials + omp_get_thread_num() * 2 * rows;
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
