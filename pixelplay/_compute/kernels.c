// A matrix product that reads its operands through tables of offsets.
// kernels.py compiles this file, and products.py says how a convolution is such a product.
// Threads never share a sum, so results do not depend on their number.

#include <immintrin.h>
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
    TILE_COLUMNS = 16,  // of the narrowest whole tile
    // A block of b stays in the second-level cache while every row of a passes over it.
    BLOCK_DEPTH = 256,
    BLOCK_COLUMNS = 128,
    BLOCK_SIZE = BLOCK_DEPTH * BLOCK_COLUMNS,
    FEW_ROWS = 64,  // of a, up to which reading b costs about as much as using it
    ROWS_FETCHED = 3,  // of b, for each tile
    CACHE_LINE = 16,  // floats
};

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4)));

static inline int64_t least(int64_t x, int64_t y) { return x < y ? x : y; }

static inline int64_t vectors_for(int64_t columns) { return (columns + LANES - 1) / LANES; }

// The vectors across the next tile, when so many are left.
static inline int64_t width_for(int64_t left) { return left >= WIDEST ? WIDEST : least(left, 2); }

// The end of a row, which is `count` numbers and less than a vector.
static __attribute__((noinline)) void finish(float *result, const float *before, Vector sums, int64_t count)
{
    for (int64_t j = 0; j < count; j++) result[j] = before[j] + sums[j];
}

// Adds to, or with `start` writes, `rows` rows of `width` vectors of results, up to `columns`.
static inline __attribute__((always_inline)) void tile(
    const int rows, const int width, int64_t depth, const float *a, const int64_t *a_rows,
    const int64_t *a_columns, const Vector *panel, float *out, const int64_t *out_rows,
    const int64_t *out_columns, const float *start, int64_t columns)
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
            float *result = out + out_rows[i] + out_columns[v * LANES];
            const float *before = start ? start + v * LANES : result;
            if (v < width - 1 || columns >= width * LANES)
                *(Vector *)result = *(const Vector *)before + sums[i][v];
            else
                finish(result, before, sums[i][v], columns - v * LANES);
        }
}

// Writes 4 rows of 8 to `to`, from the 8 rows of 4 that are their transpose.
static inline void transpose(float *to, int64_t to_stride, const float *from, int64_t stride)
{
    __m256 pairs[4];  // of rows i and i + 4
    for (int i = 0; i < 4; i++) {
        __m256 low = _mm256_castps128_ps256(_mm_loadu_ps(from + i * stride));
        pairs[i] = _mm256_insertf128_ps(low, _mm_loadu_ps(from + (i + 4) * stride), 1);
    }
    __m256 low = _mm256_unpacklo_ps(pairs[0], pairs[1]), high = _mm256_unpackhi_ps(pairs[0], pairs[1]);
    __m256 low2 = _mm256_unpacklo_ps(pairs[2], pairs[3]), high2 = _mm256_unpackhi_ps(pairs[2], pairs[3]);
    _mm256_storeu_ps(to, _mm256_shuffle_ps(low, low2, 0x44));
    _mm256_storeu_ps(to + to_stride, _mm256_shuffle_ps(low, low2, 0xEE));
    _mm256_storeu_ps(to + 2 * to_stride, _mm256_shuffle_ps(high, high2, 0x44));
    _mm256_storeu_ps(to + 3 * to_stride, _mm256_shuffle_ps(high, high2, 0xEE));
}

// Copies `length` rows of `columns` from b, so that each tile reads its panel in memory's order.
// Zeros fill the last vector.
static inline void pack(
    Vector *block, const float *b, int64_t down, int64_t across, int64_t length, int64_t columns)
{
    int64_t vectors = vectors_for(columns), whole = columns / LANES;
    if (across == 1)
        for (int64_t step = 0; step < length; step++)
            for (int64_t v = 0, width; v < whole; v += width) {
                width = width_for(vectors - v);
                const Vector *from = (const Vector *)(b + step * down) + v;
#pragma GCC unroll 4
                for (int64_t w = 0; w < WIDEST; w++)
                    if (w < width && v + w < whole) block[v * length + step * width + w] = from[w];
            }
    for (int64_t v = 0, width; v < vectors; v += width) {
        width = width_for(vectors - v);
        int64_t span = width * LANES;
        for (int64_t j = v * LANES; j < v * LANES + span; j += 8) {
            if (across == 1 && j < whole * LANES) continue;
            float *to = (float *)(block + v * length) + j - v * LANES;
            int64_t step = 0;
            if (down == 1 && j + 8 <= columns)
                for (; step + 4 <= length; step += 4)
                    transpose(to + step * span, span, b + j * across + step, across);
            for (; step < length; step++)
                for (int64_t i = 0; i < 8; i++)
                    to[step * span + i] = j + i < columns ? b[step * down + (j + i) * across] : 0;
        }
    }
}

static inline void fetch(const float *row, int64_t length)
{
    for (int64_t i = 0; i < length; i += CACHE_LINE) __builtin_prefetch(row + i, 0, 2);
}

// out[out_rows[i] + out_columns[j]] =
//     start[j] + sum over k of a[a_rows[i] + a_columns[k]] * b[k * down + j * across]
//
// Without `start` the sums are added to `out`, whose rows may then overlap within a `group` of rows.
// Each run of TILE_COLUMNS columns is contiguous in `out`. It is quick if `down` or `across` is 1.
void product(
    int64_t rows, int64_t depth, int64_t columns, const float *a, const int64_t *a_rows,
    const int64_t *a_columns, const float *b, int64_t down, int64_t across, float *out,
    const int64_t *out_rows, const int64_t *out_columns, const float *start, int64_t group,
    int64_t threads)
{
    int64_t runs = (columns + TILE_COLUMNS - 1) / TILE_COLUMNS;
    int64_t block_columns = BLOCK_COLUMNS, block_depth = BLOCK_DEPTH;
    if (rows <= FEW_ROWS) {
        // A transposed b arrives soonest in a few long runs, and another in shallow blocks.
        block_columns = across == 1 ? BLOCK_COLUMNS : WIDEST * LANES;
        block_depth = across == 1 ? BLOCK_DEPTH / 2 : BLOCK_SIZE / block_columns;
    } else if (depth <= BLOCK_DEPTH / 4) {
        block_columns *= 4;  // there is room, and `out` is then written in longer runs
    }
#pragma omp parallel num_threads(threads)
    {
        Vector block[BLOCK_SIZE / LANES] __attribute__((aligned(64)));
        int64_t me = omp_get_thread_num(), team = omp_get_num_threads();
        int64_t first_row = 0, end_row = rows, first_column = 0, end_column = columns;
        // Threads that share a row of `out` fight over its cache lines, so only few rows are split.
        if (start && columns > rows && rows < 2 * TILE_ROWS * team) {
            first_column = runs * me / team * TILE_COLUMNS;
            end_column = least(columns, runs * (me + 1) / team * TILE_COLUMNS);
        } else {
            first_row = rows / group * me / team * group;
            end_row = rows / group * (me + 1) / team * group;
        }
        for (int64_t j = first_column; j < end_column; j += block_columns)
            for (int64_t k = 0; k < depth; k += block_depth) {
                int64_t breadth = least(block_columns, end_column - j), vectors = vectors_for(breadth);
                int64_t length = least(block_depth, depth - k);
                pack(block, b + k * down + j * across, down, across, length, breadth);
                // With few rows, packing waits for memory. So the next block is fetched meanwhile.
                int64_t fetched = k + length;
                int64_t fetch_end = across == 1 ? least(depth, fetched + block_depth) : 0;
                for (int64_t i = first_row, height; i < end_row; i += height) {
                    // Tiles end with their group, so overlapping rows always add in one order.
                    height = least(TILE_ROWS, group > 1 ? group - i % group : end_row - i);
                    for (int64_t v = 0, width; v < vectors; v += width) {
                        width = width_for(vectors - v);
                        int64_t column = j + v * LANES;
                        for (int n = 0; n < ROWS_FETCHED && fetched < fetch_end; n++)
                            fetch(b + fetched++ * down + j, breadth);
                        const float *first = start && !k ? start + column : 0;
// Each shape is compiled on its own, so that its sums stay in registers.
#define TILE(ROWS, WIDTH)                                                           \
    if (WIDTH <= WIDEST && height == ROWS && width == WIDTH)                        \
        tile(ROWS, WIDTH, length, a, a_rows + i, a_columns + k, block + v * length, \
             out, out_rows + i, out_columns + column, first, end_column - column);
#define TILES(ROWS) TILE(ROWS, 1) TILE(ROWS, 2) TILE(ROWS, 4)
                        TILES(1) TILES(2) TILES(3) TILES(4) TILES(5) TILES(6)
                    }
                }
            }
    }
}
