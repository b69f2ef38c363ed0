// silu(gate) * up, and its gradients, each in one pass. A row of `both` is the gate and then up.

#include "common.h"

// With `grad`, a row of `out` is the two gradients.
int gated_silu(const float *both, const float *grad, float *out, int64_t rows, int64_t size, int64_t threads) {
#pragma omp parallel for num_threads(threads)
    for (int64_t row = 0; row < rows; row++)
        for (int64_t d = 0; d < size; d += LANES) {
            int64_t narrow = row * size + d, wide = narrow + row * size;
            Floats gate = AT(both + wide), up = AT(both + wide + size);
            Floats sigmoid = 1 / (1 + exponential(-larger(gate, (Floats){0} - 80)));
            if (grad) {
                AT(out + wide) = AT(grad + narrow) * up * sigmoid * (1 + gate * (1 - sigmoid));
                AT(out + wide + size) = AT(grad + narrow) * gate * sigmoid;
            } else
                AT(out + narrow) = gate * sigmoid * up;
        }
    return 1;
}
