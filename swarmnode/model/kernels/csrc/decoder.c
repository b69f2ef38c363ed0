// One decoding step of Llama-like layers on the paged cache. With few rows, Python would take as long as the products.

#ifdef __AVX2__
#include "common.h"

// fused_decoder.py fills these in, and every field takes eight bytes.
typedef struct {
    const uint16_t *weights, *down, *up;
    const float *bias;  // may be absent
    int64_t inner, columns, rank;
} Linear;

typedef struct {
    Linear attention_in, attention_out, gate_up, mlp_out;
    const float *attention_norm, *mlp_norm, *query_norm, *key_norm;  // the last two may be absent
    char *keys, *values;
    const float *centre;
    const int64_t *starts;
} Layer;

static void normalise(const float *x, const float *weight, float *out, int64_t rows, int64_t size, float epsilon) {
    for (int64_t row = 0; row < rows; row++, x += size, out += size) {
        Floats squares = {0};
        for (int64_t d = 0; d < size; d += LANES) squares += AT(x + d) * AT(x + d);
        float scale = 1 / sqrtf(total(squares) / size + epsilon);
        for (int64_t d = 0; d < size; d += LANES) AT(out + d) = AT(x + d) * scale * AT(weight + d);
    }
}

static void rotate(float *head, const float *cos, const float *sin, int64_t size) {
    for (int64_t d = 0, other = size / 2; other < size; d++, other++) {
        float a = head[d], b = head[other];
        head[d] = a * cos[d] - b * sin[d], head[other] = b * cos[other] + a * sin[other];
    }
}

// In fp32, or rounded to the nearest bf16.
static void store(char *to, const float *from, int64_t count, int64_t bytes) {
    if (bytes == 4) memcpy(to, from, count * bytes);
    else
        for (int64_t d = 0; d < count; d++) ((uint16_t *)to)[d] = (((const uint32_t *)from)[d] + 0x8000) >> 16;
}

static int project(Linear layer, const float *x, float *low_rank, float *out, int64_t rows, int64_t threads) {
    if (!matmul(x, layer.weights, layer.down, layer.up, low_rank, out, rows, layer.inner, layer.columns, layer.rank, 1,
                threads))
        return 0;
    for (int64_t row = 0; layer.bias && row < rows; row++)
        for (int64_t d = 0; d < layer.columns; d++) out[row * layer.columns + d] += layer.bias[d];
    return 1;
}

// `hidden` is changed in place. `scratch` has three parts of `rows` times `widest` floats.
int decode(const Layer *layers, float *hidden, const float *cos, const float *sin, const int64_t *slots,
           const int64_t *ends, float *scratch, int64_t count, int64_t rows, int64_t widest, int64_t heads,
           int64_t key_heads, int64_t size, int64_t bytes, int64_t threads, float scale, float epsilon) {
    float *x = scratch, *y = x + rows * widest, *low_rank = y + rows * widest;
    for (const Layer *layer = layers; layer < layers + count; layer++) {
        int64_t width = layer->attention_in.inner, inner = layer->mlp_out.inner, key_width = key_heads * size;
        normalise(hidden, layer->attention_norm, x, rows, width, epsilon);
        if (!project(layer->attention_in, x, low_rank, y, rows, threads)) return 0;
        for (int64_t row = 0; row < rows; row++) {
            float *query = y + row * layer->attention_in.columns, *key = query + heads * size;
            int64_t slot = slots[ends[row] - 1] * key_width;
            if (layer->query_norm) {
                normalise(query, layer->query_norm, query, heads, size, epsilon);
                normalise(key, layer->key_norm, key, key_heads, size, epsilon);
            }
            for (int64_t head = 0; head < heads + key_heads; head++)
                rotate(query + head * size, cos + row * size, sin + row * size, size);
            for (int64_t d = 0; d < key_width; d++) key[d] = (key[d] - layer->centre[d]) * scale;
            store(layer->keys + slot * bytes, key, key_width, bytes);
            store(layer->values + slot * bytes, key + key_width, key_width, bytes);
            memcpy(x + row * heads * size, query, heads * size * sizeof(float));
        }
        if (!attend(x, layer->keys, layer->values, slots, layer->starts, ends, y, rows, heads, key_heads, size, bytes,
                    threads, 0) ||
            !project(layer->attention_out, y, low_rank, x, rows, threads))
            return 0;
        for (int64_t d = 0; d < rows * width; d++) hidden[d] += x[d];

        normalise(hidden, layer->mlp_norm, x, rows, width, epsilon);
        if (!project(layer->gate_up, x, low_rank, y, rows, threads)) return 0;
        gated_silu(y, NULL, x, rows, inner, threads);
        if (!project(layer->mlp_out, x, low_rank, y, rows, threads)) return 0;
        for (int64_t d = 0; d < rows * width; d++) hidden[d] += y[d];
    }
    return 1;
}
#endif
