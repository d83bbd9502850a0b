/* The second half of a convolution, after look_back.cu has put its rows side by side.
 *
 * Computes  result = silu(the sum of the `taps` parts of weights * x)
 * Layout    See row_operation.cuh, which also says what bounds it. */
#include "templates/common/activation.cuh"
#include "templates/rows/row_operation.cuh"

struct Arguments {
    u64 *clock;
    const step_header *step;
    const void *x;
    const float *weights;
    void *result;
    int width;
    int taps;
};

ROW_KERNEL(sum_taps, 0)
{
    Row row(arguments);
    InputRow<0> x(arguments.x, row.index, arguments.taps * row.width);
    row.write([&](int column) {
        float sum = 0;
        for (int tap = 0; tap < arguments.taps; tap++)
            sum += arguments.weights[tap * row.width + column] * x[tap * row.width + column];
        return silu(sum);
    });
}
