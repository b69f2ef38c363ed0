// Attention of single tokens over lists of slots in a pool of keys and values, which is never copied.

#include "common.h"

#define KEYS 4  // at a time, so that their sums do not wait for each other

typedef uint16_t Halves __attribute__((vector_size(2 * LANES), aligned(2)));

INLINE Floats load(const char *from, int64_t at, int bytes) {
    if (bytes == 4) return AT(from + 4 * at);
#if LANES == 16  // gcc would widen it in two halves
    return (Floats)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)(from + 2 * at))), 16);
#else
    return (Floats)(__builtin_convertvector(*(const Halves *)(from + 2 * at), Words) << 16);
#endif
}

// Leaves the unnormalised weights, padded with zeros, and returns their sum.
INLINE float softmax(float *scores, int64_t count, float softcap) {
    if (softcap)
        for (int64_t j = 0; j < count; j++) scores[j] = tanhf(scores[j] / softcap) * softcap;
    for (int64_t j = count; j % LANES; j++) scores[j] = -INFINITY;
    Floats peaks = AT(scores), sum = {0};
    for (int64_t j = LANES; j < count; j += LANES) peaks = larger(peaks, AT(scores + j));
    float peak = peaks[0];
    for (int i = 1; i < LANES; i++) peak = peaks[i] > peak ? peaks[i] : peak;
    for (int64_t j = 0; j < count; j += LANES) sum += AT(scores + j) = exponential(AT(scores + j) - peak);
    return total(sum);
}

// Points at the next few slots, and starts to fetch later ones. Past the end it repeats the last.
INLINE void find(const char **found, const char *pool, const int64_t *slots, int64_t left, int64_t slot_bytes) {
    for (int i = 0; i < KEYS; i++) {
        found[i] = pool + slots[i < left ? i : left - 1] * slot_bytes;
        if (i + KEYS < left)
            for (int64_t at = 0; at < slot_bytes; at += 64) __builtin_prefetch(pool + slots[i + KEYS] * slot_bytes + at);
    }
}

INLINE void attend_one(const float *query, const char *keys, const char *values, const int64_t *slots,
                       int64_t count, int64_t heads, int64_t key_heads, int64_t size, int bytes, float softcap,
                       float *scores, float *out) {
    int64_t width = (count + LANES - 1) / LANES * LANES, group = heads / key_heads;
    const char *found[KEYS];
    for (int64_t j = 0; j < count; j += KEYS) {
        find(found, keys, slots + j, count - j, key_heads * size * bytes);
        for (int64_t start = 0, head = 0; head < heads; start += size)
            for (int64_t end = head + group; head < end; head++) {
                Floats sums[KEYS] = {{0}};
                for (int64_t d = 0; d < size; d += LANES)
                    for (int i = 0; i < KEYS; i++)
                        sums[i] += AT(query + head * size + d) * load(found[i], start + d, bytes);
                for (int i = 0; i < KEYS; i++) scores[head * width + j + i] = total(sums[i]);
            }
    }
    for (int64_t head = 0; head < heads; head++) {
        float share = 1 / softmax(scores + head * width, count, softcap);
        for (int64_t j = 0; j < width; j++) scores[head * width + j] *= share;
    }
    memset(out, 0, heads * size * sizeof(float));
    for (int64_t j = 0; j < count; j += KEYS) {
        find(found, values, slots + j, count - j, key_heads * size * bytes);
        for (int64_t start = 0, head = 0; head < heads; start += size)
            for (int64_t end = head + group; head < end; head++) {
                float weights[KEYS];
                memcpy(weights, scores + head * width + j, sizeof weights);
                for (int64_t d = 0; d < size; d += LANES) {
                    Floats sum = AT(out + head * size + d);
                    for (int i = 0; i < KEYS; i++) sum += weights[i] * load(found[i], start + d, bytes);
                    AT(out + head * size + d) = sum;
                }
            }
    }
}

// Token t attends to slots[starts[t]] up to slots[ends[t] - 1]. Queries and `out` are [token, head, size] in fp32,
// and the pools [slot, key head, size] in fp32 or bf16. `size` is a multiple of 16.
int attend(const float *queries, const char *keys, const char *values, const int64_t *slots, const int64_t *starts,
           const int64_t *ends, float *out, int64_t tokens, int64_t heads, int64_t key_heads, int64_t size,
           int64_t bytes, int64_t threads, float softcap) {
    int done = 1;
#pragma omp parallel for schedule(dynamic) num_threads(threads) reduction(& : done)
    for (int64_t t = 0; t < tokens; t++) {
        int64_t count = ends[t] - starts[t], at = t * heads * size;
        float *scores = malloc(heads * (count + LANES) * sizeof(float));
#define ATTEND(bytes) \
    attend_one(queries + at, keys, values, slots + starts[t], count, heads, key_heads, size, bytes, softcap, scores, out + at)
        if (!scores) done = 0;
        else if (bytes == 4) ATTEND(4);
        else ATTEND(2);
        free(scores);
    }
    return done;
}
