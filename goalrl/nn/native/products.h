// This is a matrix product for the sizes of small networks, at which a BLAS library's set-up costs
// more than the arithmetic. Sums are always accumulated in float32.

#include "packing.h"
#include "sparse.h"

enum { TILE_ROWS = 6, PANEL = TILE_VECTORS * LANES };

// Computes one panel of the result's columns, a tile of rows at a time, in registers. The last
// three arguments must be constants. `whole` says that all of the panel's vectors are full.
INLINE void multiply_panel(const Product *product, Left left, const Vector *panel, long steps,
                           long column, int width, bool bfloat16, bool whole) {
    // The compiler knows that no store can change a local copy.
    const Product p = *product;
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
                long lanes = count - v * LANES;
                store(p.result + at, activated(&p, sums[r][v], at, lanes), lanes);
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

// Computes a float32 result with one column, such as a critic's values, by a dot product for each
// row. A tile would use only one lane of its vectors.
static void multiply_column(const Product *p) {
    for (long row = 0; row < p->rows; row++) {
        const float *line = p->left + row * p->depth;
        Vector sums = {0};
        for (long step = 0, left = p->depth; left > 0; step += LANES, left -= LANES)
            sums = add_product(sums, load(line + step, left), load(p->right + step, left));
        Vector sum = {total(sums) + (p->bias ? *p->bias : 0)};
        store(p->result + row, activated(p, sum, row, 1), 1);
    }
}

// Returns how many floats of scratch suffice for a left factor with these sides, in either order.
INLINE long product_scratch(long side, long other) {
    long area = (padded(side) + BLOCK) * (padded(other) + BLOCK);
    return padded(side + other) * STRIP + area + area / WORD;
}

// Computes the product, with the sparse kernel where that is faster. `scratch` must be aligned like
// a vector.
static void multiply(Product p, float *scratch) {
    if (p.columns == 1 && !p.left_transposed && !p.bfloat16) return multiply_column(&p);
    long steps = p.bfloat16 ? (p.depth + 1) / 2 : p.depth;
    uint32_t *marks = (uint32_t *)(scratch + padded(steps) * STRIP);
    Left left = pack_left(&p, steps, (float *)marks + marks_size(p.rows, steps));
    long column = 0;
    if (p.columns >= STRIP && mark_steps(left, p.rows, steps, marks) < SPARSE_SHARE)
        for (; column + STRIP <= p.columns; column += STRIP) {
            pack_panel(&p, column, STRIP_VECTORS, steps, (Vector *)scratch);
            if (p.bfloat16)
                multiply_strip(&p, left, marks, (Vector *)scratch, steps, column, true);
            else
                multiply_strip(&p, left, marks, (Vector *)scratch, steps, column, false);
        }
    for (; column + PANEL <= p.columns; column += PANEL)
        pack_and_multiply(&p, left, (Vector *)scratch, steps, column, TILE_VECTORS, true);
    // The remaining columns make one narrower panel, whose width must be a constant.
    UNROLLED for (int width = 1; width <= TILE_VECTORS; width++)
        if (padded(p.columns - column) == width * LANES)
            pack_and_multiply(&p, left, (Vector *)scratch, steps, column, width, false);
}
