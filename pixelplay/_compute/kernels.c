// A matrix product that reads its operands through tables of offsets, and RMSProp in one pass.
// kernels.py compiles this file, and products.py says how a convolution is such a product.
// Threads never share a sum, so results do not depend on their number.

#include <omp.h>
#include <stdint.h>

// A tile's sums, its vectors of b and one number of a nearly fill the registers: 29 of 32, or 15 of 16.
#ifdef __AVX512F__
enum { LANES = 16, WIDEST = 4 };
#else
enum { LANES = 8, WIDEST = 2 };
#endif

enum {
    TILE_ROWS = 6,
    TILE_COLUMNS = 16,  // of the narrowest tile
    // A block of b stays in the second-level cache while every row of a passes over it.
    BLOCK_DEPTH = 256,
    BLOCK_COLUMNS = 512,
    BLOCK_SIZE = 32768,
    CACHE_LINE = 16,  // floats
};

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4)));

static inline int64_t least(int64_t x, int64_t y) { return x < y ? x : y; }

// The vectors across the next tile, when so many are left.
static inline int64_t width_for(int64_t left) { return left >= WIDEST ? WIDEST : least(left, 2); }

// Adds to, or with `start` writes, `rows` rows of `width` vectors of results.
static inline __attribute__((always_inline)) void tile(
    const int rows, const int width, int64_t depth, const float *a, const int64_t *a_rows,
    const int64_t *a_columns, const Vector *panel, float *out, const int64_t *out_rows,
    const int64_t *out_columns, const Vector *start)
{
    Vector sums[TILE_ROWS][WIDEST] = {0};
    const float *row[TILE_ROWS];
    for (int i = 0; i < rows; i++) row[i] = a + a_rows[i];
#pragma GCC unroll 4
    for (int64_t k = 0; k < depth; k++) {
        int64_t column = a_columns[k];
#pragma GCC unroll 6
        for (int i = 0; i < rows; i++)
#pragma GCC unroll 4
            for (int v = 0; v < width; v++) sums[i][v] += row[i][column] * panel[width * k + v];
    }
#pragma GCC unroll 6
    for (int i = 0; i < rows; i++)
#pragma GCC unroll 4
        for (int v = 0; v < width; v++) {
            Vector *result = (Vector *)(out + out_rows[i] + out_columns[v * LANES]);
            *result = (start ? start[v] : *result) + sums[i][v];
        }
}

// Copies `length` rows of `vectors` from b, so that each tile reads its panel in memory's order.
static inline void pack(Vector *block, const float *b, int64_t columns, int64_t length, int64_t vectors)
{
    for (int64_t step = 0; step < length; step++)
        for (int64_t v = 0, width; v < vectors; v += width) {
            width = width_for(vectors - v);
            const Vector *from = (const Vector *)(b + step * columns) + v;
#pragma GCC unroll 4
            for (int64_t w = 0; w < WIDEST; w++)
                if (w < width) block[v * length + step * width + w] = from[w];
        }
}

static inline void fetch(const float *row, int64_t length)
{
    for (int64_t i = 0; i < length; i += CACHE_LINE) __builtin_prefetch(row + i, 0, 2);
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
        // Threads that share a row of `out` fight over its cache lines, so only few rows are split.
        if (start && columns > rows && rows < 2 * TILE_ROWS * team) {
            first_column = columns / TILE_COLUMNS * me / team * TILE_COLUMNS;
            end_column = columns / TILE_COLUMNS * (me + 1) / team * TILE_COLUMNS;
        } else {
            first_row = rows / group * me / team * group;
            end_row = rows / group * (me + 1) / team * group;
        }
        for (int64_t j = first_column; j < end_column; j += BLOCK_COLUMNS)
            for (int64_t k = 0; k < depth; k += block_depth) {
                int64_t vectors = least(BLOCK_COLUMNS, end_column - j) / LANES;
                int64_t length = least(block_depth, depth - k);
                pack(block, b + k * columns + j, columns, length, vectors);
                // With few rows, packing waits for memory. So the next block is fetched meanwhile.
                int64_t fetched = k + length, fetch_end = least(depth, fetched + block_depth);
                for (int64_t i = first_row, height; i < end_row; i += height) {
                    // Tiles end with their group, so overlapping rows always add in one order.
                    height = least(TILE_ROWS, group > 1 ? group - i % group : end_row - i);
                    for (int64_t v = 0, width; v < vectors; v += width) {
                        width = width_for(vectors - v);
                        int64_t column = j + v * LANES;
                        if (fetched < fetch_end) fetch(b + fetched++ * columns + j, vectors * LANES);
                        const Vector *first = start && !k ? (const Vector *)(start + column) : 0;
// Each shape is compiled on its own, so that its sums stay in registers.
#define TILE(ROWS, WIDTH)                                                        \
    if (WIDTH <= WIDEST && height == ROWS && width == WIDTH)                     \
        tile(ROWS, WIDTH, length, a, a_rows + i, a_columns + k, block + v * length, \
             out, out_rows + i, out_columns + column, first);
#define TILES(ROWS) TILE(ROWS, 1) TILE(ROWS, 2) TILE(ROWS, 4)
                        TILES(1) TILES(2) TILES(3) TILES(4) TILES(5) TILES(6)
                    }
                }
            }
    }
}

// The update of update_rules._rmsprop. `mean` is null unless it is centred.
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
