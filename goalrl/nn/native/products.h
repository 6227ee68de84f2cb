// A matrix product for the sizes of small networks, where a library's set-up costs more than the
// arithmetic. Matrices are float32 and row-major, and sums are always float32.
//
// A "step" along the shared dimension covers one entry in float32. In bfloat16 it covers two,
// k and k + steps, a pairing that needs no shuffle in either layout.

#include "vectors.h"

enum { TILE_ROWS = 6, PANEL = TILE_VECTORS * LANES };

// result = left * right, of shapes [rows, depth] and [depth, columns].
typedef struct {
    long rows, depth, columns;
    const float *left, *right;
    bool left_transposed, right_transposed, bfloat16;
    const float *bias;  // Added to every row, if given.
    bool relu;
    const float *gate;  // If given, the result is zero wherever this is.
    float *result;
} Product;

// The left factor in steps.
typedef struct {
    const float *data;
    long row_stride, step_stride;
} Left;

INLINE long padded(long count) { return (count + LANES - 1) / LANES * LANES; }

// Steps `step` and on of a line that runs along the shared dimension.
INLINE Vector load_along(const Product *p, const float *line, long step, long steps) {
    Vector first = load(line + step, steps - step);
    return p->bfloat16 ? pair(first, load(line + steps + step, p->depth - steps - step)) : first;
}

// One step of the lines `line` and on, in a matrix that has `width` lines side by side.
INLINE Vector load_across(const Product *p, const float *matrix, long width, long line, long step,
                          long steps) {
    const float *first = matrix + step * width + line;
    if (!p->bfloat16) return load(first, width - line);
    long second_count = step + steps < p->depth ? width - line : 0;
    return pair(load(first, width - line), load(first + steps * width, second_count));
}

static Left pack_left(const Product *restrict p, long steps, float *restrict to) {
    if (p->left_transposed) {
        // The spare vector keeps consecutive steps out of one cache set.
        long stride = padded(p->rows) + LANES;
        for (long step = 0; step < steps; step++)
            for (long row = 0; row < p->rows; row += LANES)
                store(to + step * stride + row, load_across(p, p->left, p->rows, row, step, steps),
                      LANES);
        return (Left){to, 1, stride};
    }
    if (!p->bfloat16) return (Left){p->left, p->depth, 1};
    long stride = padded(steps);
    for (long row = 0; row < p->rows; row++)
        for (long step = 0; step < steps; step += LANES)
            store(to + row * stride + step, load_along(p, p->left + row * p->depth, step, steps),
                  LANES);
    return (Left){to, stride, 1};
}

// `width` vectors of the right factor's columns, one step after another.
INLINE void pack_panel(const Product *p, long column, int width, long steps, Vector *to) {
    if (!p->right_transposed) {
        for (long step = 0; step < steps; step++)
            UNROLLED for (int v = 0; v < width; v++)
                *to++ = load_across(p, p->right, p->columns, column + v * LANES, step, steps);
        return;
    }
    for (int v = 0; v < width; v++)
        for (long step = 0; step < steps; step += LANES) {
            Vector block[LANES];
            UNROLLED for (int lane = 0; lane < LANES; lane++) {
                long line = column + v * LANES + lane;
                block[lane] = line < p->columns
                                  ? load_along(p, p->right + line * p->depth, step, steps)
                                  : (Vector){0};
            }
            transpose(block);
            UNROLLED for (int lane = 0; lane < LANES; lane++)
                to[(step + lane) * width + v] = block[lane];
        }
}

// One panel of the result, a tile of rows at a time, summed in registers. The last three
// arguments must be constants. `whole` says that no vector of the panel is cut short.
INLINE void multiply_panel(const Product *product, Left left, const Vector *panel, long steps,
                           long column, int width, bool bfloat16, bool whole) {
    // A copy, which the compiler knows that no store can change.
    const Product p = *product;
    Vector floor = (Vector){0} - (p.relu ? 0 : __builtin_inff());
    long count = whole ? PANEL : p.columns - column;
    for (long first = 0; first < p.rows; first += TILE_ROWS) {
        long rows[TILE_ROWS];
        Vector sums[TILE_ROWS][TILE_VECTORS];
        // Rows past the end repeat the first.
        UNROLLED for (int r = 0; r < TILE_ROWS; r++)
            rows[r] = first + r < p.rows ? first + r : first;
        UNROLLED for (int v = 0; v < width; v++) {
            long at = column + v * LANES;
            Vector bias = p.bias ? load(p.bias + at, count - v * LANES) : (Vector){0};
            UNROLLED for (int r = 0; r < TILE_ROWS; r++) sums[r][v] = bias;
        }
        long step = 0;
        do {
            UNROLLED for (int r = 0; r < TILE_ROWS; r++) {
                Vector factor =
                    broadcast(left.data + rows[r] * left.row_stride + step * left.step_stride);
                UNROLLED for (int v = 0; v < width; v++)
                    sums[r][v] = (bfloat16 ? add_pair_products : add_product)(
                        sums[r][v], factor, panel[step * width + v]);
            }
        } while (++step < steps);
        UNROLLED for (int r = 0; r < TILE_ROWS; r++)
            UNROLLED for (int v = 0; v < width; v++) {
                long at = rows[r] * p.columns + column + v * LANES;
                Vector sum = at_least(sums[r][v], floor);
                if (p.gate)
                    sum = (Vector)((Bits)sum & (Bits)(load(p.gate + at, count - v * LANES) != 0));
                store(p.result + at, sum, count - v * LANES);
            }
    }
}

INLINE void pack_and_multiply(const Product *p, Left left, Vector *panel, long steps, long column,
                              int width, bool whole) {
    pack_panel(p, column, width, steps, panel);
    if (p->bfloat16)
        multiply_panel(p, left, panel, steps, column, width, true, whole);
    else
        multiply_panel(p, left, panel, steps, column, width, false, whole);
}

// The floats of scratch that suffice for a left factor of these two sides, in either order.
INLINE long product_scratch(long side, long other) {
    return padded(side + other) * PANEL + (padded(side) + LANES) * (padded(other) + LANES);
}

// `scratch` must be aligned like a vector.
static void multiply(Product p, float *scratch) {
    long steps = p.bfloat16 ? (p.depth + 1) / 2 : p.depth;
    Left left = pack_left(&p, steps, scratch + padded(steps) * PANEL);
    long column = 0;
    for (; column + PANEL <= p.columns; column += PANEL)
        pack_and_multiply(&p, left, (Vector *)scratch, steps, column, TILE_VECTORS, true);
    for (; column < p.columns; column += LANES)
        pack_and_multiply(&p, left, (Vector *)scratch, steps, column, 1, false);
}
