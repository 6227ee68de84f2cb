// Both passes of one network and a step of Adam, from stdin to stdout, for a CPU on which the tests'
// Python does not run.

#include "adam.c"
#include "passes.c"

#include <stdio.h>
#include <stdlib.h>

static float *floats(long count, bool given) {
    float *values;
    if (posix_memalign((void **)&values, 64, 4 * count)) exit(1);
    if (given && fread(values, 4, count, stdin) != (size_t)count) exit(1);
    return values;
}

int main(void) {
    long fields[16];
    while (fread(fields, 8, 16, stdin) == 16) {
        long rows = fields[0], size = fields[1];
        const Shape *shape = (const Shape *)(fields + 2);
        long first = rows * shape->sizes[0], last = rows * shape->sizes[shape->layers];
        float *parameters = floats(size, true), *inputs = floats(first, true);
        float *gradient = floats(last, true), *results = floats(last + first + size, false);
        float *hidden = floats(hidden_size(shape, rows), false);
        float *scratch = floats(scratch_size(shape, rows), false);
        forward(shape, rows, parameters, inputs, hidden, results, scratch);
        backward(shape, rows, parameters, inputs, hidden, gradient, results + last + first,
                 results + last, scratch);
        fwrite(results, 4, last + first + size, stdout);
        float *means = calloc(size, 4), *squares = calloc(size, 4);
        // The first step, at a rate of 0.5.
        adam(size, parameters, results + last + first, means, squares, 1, 5, 1000);
        fwrite(parameters, 4, size, stdout);
    }
}
