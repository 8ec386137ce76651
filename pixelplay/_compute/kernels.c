// A matrix product that reads its operands through tables of offsets, and RMSProp in one pass.
// kernels.py compiles this file, and products.py says how a convolution is such a product.
// Threads never share a sum, so results do not depend on their number.

#include <omp.h>
#include <stdint.h>

typedef float Vector __attribute__((vector_size(32), aligned(4)));

enum {
    LANES = 8,
    // A tile's 12 sums, two vectors of b and one number of a fill 15 of AVX2's 16 registers.
    TILE_ROWS = 6,
    TILE_COLUMNS = 2 * LANES,
    // A block of b stays in the second-level cache while every row of a passes over it.
    BLOCK_DEPTH = 256,
    BLOCK_COLUMNS = 512,
    BLOCK_SIZE = 32768,
};

static inline int64_t least(int64_t x, int64_t y) { return x < y ? x : y; }

// Adds to, or with `start` writes, up to TILE_ROWS rows of TILE_COLUMNS results.
static inline __attribute__((always_inline)) void tile(
    const int rows, int64_t depth, const float *a, const int64_t *a_rows, const int64_t *a_columns,
    const Vector *panel, float *out, const int64_t *out_rows, const float *start)
{
    Vector sums[TILE_ROWS][2] = {0};
    const float *row[TILE_ROWS];
    for (int i = 0; i < rows; i++) row[i] = a + a_rows[i];
#pragma GCC unroll 4
    for (int64_t k = 0; k < depth; k++) {
        Vector left = panel[2 * k], right = panel[2 * k + 1];
        int64_t column = a_columns[k];
#pragma GCC unroll 6
        for (int i = 0; i < rows; i++) {
            sums[i][0] += row[i][column] * left;
            sums[i][1] += row[i][column] * right;
        }
    }
#pragma GCC unroll 6
    for (int i = 0; i < rows; i++) {
        Vector *result = (Vector *)(out + out_rows[i]);
        const Vector *before = start ? (const Vector *)start : result;
        result[0] = before[0] + sums[i][0];
        result[1] = before[1] + sums[i][1];
    }
}

// out[out_rows[i] + out_columns[j]] = start[j] + sum over k of a[a_rows[i] + a_columns[k]] * b[k][j]
//
// Without `start` the sums are added to `out`, whose rows may then overlap within a `group` of rows.
// `columns` is a multiple of TILE_COLUMNS, and each such run of them is contiguous in `out`.
void product(
    int64_t rows, int64_t depth, int64_t columns, const float *a, const int64_t *a_rows,
    const int64_t *a_columns, const float *b, float *out, const int64_t *out_rows,
    const int64_t *out_columns, const float *start, int64_t group, int64_t threads)
{
    int64_t block_depth = least(BLOCK_DEPTH, BLOCK_SIZE / least(columns, BLOCK_COLUMNS));
#pragma omp parallel num_threads(threads)
    {
        Vector block[BLOCK_SIZE / LANES] __attribute__((aligned(64)));
        int64_t me = omp_get_thread_num(), team = omp_get_num_threads();
        int64_t first_row = 0, end_row = rows, first_column = 0, end_column = columns;
        if (start && columns > rows) {  // each thread then reads only its own part of b
            first_column = columns / TILE_COLUMNS * me / team * TILE_COLUMNS;
            end_column = columns / TILE_COLUMNS * (me + 1) / team * TILE_COLUMNS;
        } else {
            first_row = rows / group * me / team * group;
            end_row = rows / group * (me + 1) / team * group;
        }
        for (int64_t j = first_column; j < end_column; j += BLOCK_COLUMNS)
            for (int64_t k = 0; k < depth; k += block_depth) {
                int64_t panels = least(BLOCK_COLUMNS, end_column - j) / TILE_COLUMNS;
                int64_t length = least(block_depth, depth - k);
                for (int64_t step = 0; step < length; step++)
                    for (int64_t p = 0; p < panels; p++) {
                        const Vector *from = (const Vector *)(b + (k + step) * columns + j) + 2 * p;
                        block[2 * (p * length + step)] = from[0];
                        block[2 * (p * length + step) + 1] = from[1];
                    }
                for (int64_t i = first_row, height; i < end_row; i += height) {
                    // Tiles end with their group, so overlapping rows always add in one order.
                    height = least(TILE_ROWS, group > 1 ? group - i % group : end_row - i);
                    for (int64_t p = 0; p < panels; p++) {
                        int64_t column = j + p * TILE_COLUMNS;
#define TILE(ROWS)                                                                       \
    case ROWS:                                                                           \
        tile(ROWS, length, a, a_rows + i, a_columns + k, block + 2 * p * length,         \
             out + out_columns[column], out_rows + i, start && !k ? start + column : 0); \
        break;
                        switch (height) { TILE(1) TILE(2) TILE(3) TILE(4) TILE(5) TILE(6) }
                    }
                }
            }
    }
}

// The update of optimizers.RMSProp. `mean` is null unless it is centred.
void rmsprop(
    int64_t size, float *restrict weights, const float *restrict gradient, float *restrict radicand,
    float *restrict mean, float lr, float decay, float rate, float floor, int64_t threads)
{
    if (mean) {
#pragma omp parallel for simd num_threads(threads)
        for (int64_t i = 0; i < size; i++) {
            float surprise = gradient[i] - mean[i];
            mean[i] += rate * surprise;
            radicand[i] = floor + decay * radicand[i] + decay * rate * surprise * surprise;
            weights[i] -= lr * gradient[i] / __builtin_sqrtf(radicand[i]);
        }
    } else {
#pragma omp parallel for simd num_threads(threads)
        for (int64_t i = 0; i < size; i++) {
            radicand[i] = floor + decay * radicand[i] + rate * gradient[i] * gradient[i];
            weights[i] -= lr * gradient[i] / __builtin_sqrtf(radicand[i]);
        }
    }
}
