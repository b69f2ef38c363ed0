// Attention over a token tree in depth-first order, forward and backward, in fp32.
//
// A tile of tokens gathers just the keys that it can see. Its scores are [key, query], so softmax runs down the
// columns. The backward pass computes them again, and nothing the size of tokens times depth is kept.

#include "common.h"

#define TILE 16
#define ROWS (LANES / 2)

INLINE void product_tile(int width, int64_t columns, int64_t inner, const float *a, int64_t a_row, int64_t a_inner,
                         const float *b, float *c) {
    Floats sums[ROWS][3] = {{{0}}};
    for (int64_t k = 0; k < inner; k++)
        for (int r = 0; r < ROWS; r++)
            for (int v = 0; v < width; v++) sums[r][v] += a[r * a_row + k * a_inner] * AT(b + k * columns + v * LANES);
    for (int r = 0; r < ROWS; r++)
        for (int v = 0; v < width; v++) AT(c + r * columns + v * LANES) = sums[r][v];
}

// c[i][:] = the sum over k of a[i * a_row + k * a_inner] * b[k][:]. `rows` is a multiple of ROWS, `columns` of 16.
static void product(int64_t rows, int64_t columns, int64_t inner, const float *a, int64_t a_row, int64_t a_inner,
                    const float *b, float *c) {
    for (int64_t i = 0; i < rows; i += ROWS)
        for (int64_t j = 0; j < columns; j += 2 * LANES) {
#define TILE_OF(width) product_tile(width, columns, inner, a + i * a_row, a_row, a_inner, b + j, c + i * columns + j)
            if (columns - j == LANES) TILE_OF(1);
            else if (columns - j == 3 * LANES) TILE_OF(3), j += LANES;
            else TILE_OF(2);
        }
}

static void softmax_columns(float *scores, int64_t rows, int64_t columns) {
    for (float *column = scores; column < scores + columns; column += LANES) {
        Floats peak = AT(column), sum = {0};
        for (int64_t at = 0; at < rows * columns; at += columns) peak = larger(peak, AT(column + at));
        for (int64_t at = 0; at < rows * columns; at += columns)
            sum += AT(column + at) = exponential(AT(column + at) - peak);
        for (int64_t at = 0; at < rows * columns; at += columns) AT(column + at) *= 1 / sum;
    }
}

// Turns the weights' gradients into the scores'.
static void softmax_backward(float *grads, const float *weights, int64_t rows, int64_t columns) {
    for (int64_t column = 0; column < columns; column += LANES) {
        Floats mean = {0};
        for (int64_t at = column; at < rows * columns; at += columns) mean += AT(grads + at) * AT(weights + at);
        for (int64_t at = column; at < rows * columns; at += columns)
            AT(grads + at) = (AT(grads + at) - mean) * AT(weights + at);
    }
}

// Node a is node b or its ancestor when a <= b < ends[a]. Tensors are [token, head, size], with scaled keys.
// Without `grad`, `out` gets the result. With it, `out` gets the queries' gradient, and the other two are added to.
// `tokens` and `size` are multiples of 16, and no node has more than `depth` ancestors.
int attend_tree(const float *queries, const float *keys, const float *values, const int64_t *ends,
                const int64_t *positions, const float *grad, float *out, float *key_grads, float *value_grads,
                int64_t tokens, int64_t heads, int64_t key_heads, int64_t size, int64_t depth, int64_t window,
                int64_t threads) {
    int64_t group = heads / key_heads, width = TILE * group, most = depth + TILE + ROWS;
    int64_t each = most * (2 + 2 * size + 2 * width) + 4 * width * size;
    float *memory = malloc(threads * each * sizeof(float));
    if (!memory) return 0;
    // In order, so that sums of gradients round the same way every time.
#pragma omp parallel for ordered schedule(static, 1) num_threads(threads)
    for (int64_t job = 0; job < tokens / TILE * key_heads; job++) {
        int64_t first = job / key_heads * TILE, head = job % key_heads, count = 0;
        int64_t *seen = (int64_t *)(memory + omp_get_thread_num() * each);
        float *k = (float *)(seen + most), *v = k + most * size, *weights = v + most * size;
        float *slopes = weights + most * width, *q = slopes + most * width, *g = q + width * size;
        float *columns = g + width * size, *result = columns + width * size;
#define KEY_AT(j) ((seen[j] * key_heads + head) * size)
#define QUERY_AT(r) (((first + (r) / group) * heads + head * group + (r) % group) * size)
        for (int64_t node = 0; node < first + TILE; node++)
            if (ends[node] > first) seen[count++] = node;
        int64_t padded = (count + ROWS - 1) / ROWS * ROWS;
        for (int64_t j = 0; j < padded; j++) {
            memcpy(k + j * size, keys + KEY_AT(least(j, count - 1)), size * sizeof(float));
            memcpy(v + j * size, values + KEY_AT(least(j, count - 1)), size * sizeof(float));
        }
        for (int64_t r = 0; r < width; r++)
            for (int64_t d = 0; d < size; d++) columns[d * width + r] = q[r * size + d] = queries[QUERY_AT(r) + d];
        product(padded, width, size, k, size, 1, columns, weights);
        for (int64_t j = 0; j < count; j++) {
            int64_t node = seen[j];
            if (node <= first && ends[node] >= first + TILE && window > depth) continue;
            for (int64_t t = first; t < first + TILE; t++)
                if (t < node || t >= ends[node] || positions[t] - positions[node] >= window)
                    for (int64_t h = 0; h < group; h++) weights[j * width + (t - first) * group + h] = -INFINITY;
        }
        softmax_columns(weights, count, width);
        if (grad) {
            for (int64_t r = 0; r < width; r++)
                for (int64_t d = 0; d < size; d++) columns[d * width + r] = g[r * size + d] = grad[QUERY_AT(r) + d];
            product(padded, width, size, v, size, 1, columns, slopes);
            softmax_backward(slopes, weights, count, width);
        }
        product(width, size, count, grad ? slopes : weights, 1, width, grad ? k : v, result);
        for (int64_t r = 0; r < width; r++) memcpy(out + QUERY_AT(r), result + r * size, size * sizeof(float));
        if (grad) {
            product(padded, size, width, slopes, width, 1, q, k);
            product(padded, size, width, weights, width, 1, g, v);
#pragma omp ordered
            for (int64_t j = 0; j < count; j++)
                for (int64_t d = 0; d < size; d += LANES) {
                    AT(key_grads + KEY_AT(j) + d) += AT(k + j * size + d);
                    AT(value_grads + KEY_AT(j) + d) += AT(v + j * size + d);
                }
        }
    }
    free(memory);
    return 1;
}
