// These are the forward and the backward pass of a ReLU network, each in one call.
//
// `parameters` holds each layer's weight, as [inputs, outputs], and then its bias. `hidden` holds
// the hidden layers' outputs one after another. The last layer is always float32, since values
// need its precision.
//
// With LayerNorm, each layer's outputs are followed by its values before the ReLU, and then by each
// row's scale.

#include "products.h"

#include "layer_norm.h"

typedef struct {
    long layers, bfloat16, layer_norm, widest, sizes[];
} Shape;

// Returns the number of floats that one hidden layer keeps for the backward pass.
INLINE long kept_size(const Shape *shape, long rows, long columns) {
    return rows * (shape->layer_norm ? 2 * columns + 1 : columns);
}

long hidden_size(const Shape *shape, long rows) {
    long size = 0;
    for (long layer = 1; layer < shape->layers; layer++)
        size += kept_size(shape, rows, shape->sizes[layer]);
    return size;
}

long scratch_size(const Shape *shape, long rows) {
    return 2 * padded(rows * shape->widest) + product_scratch(rows, shape->widest);
}

void forward(const Shape *shape, long rows, const float *parameters, const float *inputs,
             float *hidden, float *outputs, float *scratch) {
    for (long layer = 0; layer < shape->layers; layer++) {
        long depth = shape->sizes[layer], columns = shape->sizes[layer + 1];
        bool last = layer == shape->layers - 1, normalized = shape->layer_norm && !last;
        float *sums = last ? outputs : hidden + normalized * rows * columns;
        multiply((Product){rows, depth, columns, inputs, parameters,
                           .bfloat16 = shape->bfloat16 && !last,
                           .bias = parameters + depth * columns, .relu = !last && !normalized,
                           .result = sums},
                 scratch);
        for (long row = 0; normalized && row < rows; row++)
            sums[rows * columns + row] =
                normalize(sums + row * columns, hidden + row * columns, columns);
        parameters += (depth + 1) * columns;
        inputs = hidden;
        hidden += kept_size(shape, rows, columns);
    }
}

static void sum_rows(const float *matrix, long rows, long columns, float *sums) {
    for (long column = 0; column < columns; column += STRIP) {
        long count = columns - column;
        Vector strip[STRIP_VECTORS] = {0};
        for (long row = 0; row < rows; row++)
            UNROLLED for (int v = 0; v < STRIP_VECTORS; v++)
                strip[v] += load(matrix + row * columns + column + v * LANES, count - v * LANES);
        UNROLLED for (int v = 0; v < STRIP_VECTORS; v++)
            store(sums + column + v * LANES, strip[v], count - v * LANES);
    }
}

// Backpropagates `gradient`. Pass null for `parameter_gradient` or `input_gradient` to skip it.
void backward(const Shape *shape, long rows, const float *parameters, const float *inputs,
              const float *hidden, const float *gradient, float *parameter_gradient,
              float *input_gradient, float *scratch) {
    float *spare[] = {scratch, scratch + padded(rows * shape->widest)};
    scratch += 2 * padded(rows * shape->widest);
    long weights = 0;
    for (long layer = 0; layer < shape->layers; layer++)
        weights += (shape->sizes[layer] + 1) * shape->sizes[layer + 1];
    hidden += hidden_size(shape, rows);
    for (long layer = shape->layers - 1; layer >= 0; layer--) {
        long before = shape->sizes[layer], after = shape->sizes[layer + 1];
        bool bfloat16 = shape->bfloat16 && layer < shape->layers - 1;
        weights -= (before + 1) * after;
        hidden = layer ? hidden - kept_size(shape, rows, before) : inputs;
        if (parameter_gradient) {
            // A single column lies in memory as its transpose does, which fills the vectors.
            Product product =
                after == 1 ? (Product){1, rows, before, gradient, hidden}
                           : (Product){before, rows, after, hidden, gradient, .left_transposed = true};
            product.bfloat16 = bfloat16;
            product.result = parameter_gradient + weights;
            multiply(product, scratch);
            sum_rows(gradient, rows, after, parameter_gradient + weights + before * after);
        }
        float *result = layer ? spare[layer % 2] : input_gradient;
        if (result)
            multiply((Product){rows, after, before, gradient, parameters + weights,
                               .right_transposed = true, .bfloat16 = bfloat16,
                               .gate = layer ? hidden : NULL, .result = result},
                     scratch);
        for (long row = 0; layer && shape->layer_norm && row < rows; row++)
            unnormalize(result + row * before, hidden + (rows + row) * before,
                        hidden[2 * rows * before + row], before);
        gradient = result;
    }
}
