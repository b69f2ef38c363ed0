// Vectors of floats, which the compiler maps to the CPU's own, and the kernels that others call.
// Every kernel returns 0 if memory ran out.

#include <math.h>
#include <omp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define AT(pointer) (*(Floats *)(pointer))

#ifdef __AVX512F__
#include <immintrin.h>
#define LANES 16
#else
#define LANES 8
#endif

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES), aligned(4)));

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
#if LANES == 16
INLINE float total(Floats v) { return _mm512_reduce_add_ps(v); }
#else
INLINE float total(Floats v) { return ((v[0] + v[4]) + (v[1] + v[5])) + ((v[2] + v[6]) + (v[3] + v[7])); }
#endif
INLINE Floats choose(Words mask, Floats a, Floats b) { return (Floats)(((Words)a & mask) | ((Words)b & ~mask)); }
INLINE Floats larger(Floats a, Floats b) { return choose((Words)(a > b), a, b); }

// Of numbers below 88: a power of two, times Taylor's series for the rest.
INLINE Floats exponential(Floats x) {
    Floats shifted = x * 1.44269504f + 0x1.8p23f, power = shifted - 0x1.8p23f;
    Floats r = x - power * 0.693359375f + power * 2.12194440e-4f;
    Floats series = 1 + r * (1 + r * (.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
    // Results near the smallest float become 0, since products of them are slow.
    return (Floats)(((Words)series + ((Words)shifted << 23)) & ~(Words)(x < -50.f));
}

// low_rank = x @ into, and out = x @ weights + low_rank @ from. With a rank of 0 it is just x @ weights.
// If `transposed`, the three bf16 matrices are stored so. Sizes other than `rows` are multiples of 16.
int matmul(const float *x, const uint16_t *weights, const uint16_t *into, const uint16_t *from, float *low_rank,
           float *out, int64_t rows, int64_t inner, int64_t columns, int64_t rank, int64_t transposed,
           int64_t threads);
int gated_silu(const float *both, const float *grad, float *out, int64_t rows, int64_t size, int64_t threads);
int attend(const float *queries, const char *keys, const char *values, const int64_t *slots, const int64_t *starts,
           const int64_t *ends, float *out, int64_t tokens, int64_t heads, int64_t key_heads, int64_t size,
           int64_t bytes, int64_t threads, float softcap);
