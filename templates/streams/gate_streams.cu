/* Joins the streams through a gate on each element.
 *
 * Computes  result = the sum over the streams of x * sigmoid(logits)
 * Layout    See row_operation.cuh, which also says what bounds it. */
#include "templates/common/activation.cuh"
#include "templates/rows/row_operation.cuh"

struct Arguments {
    u64 *clock;
    const step_header *step;
    const void *x;
    const void *logits;
    void *result;
    int width;
    int count;
};

ROW_KERNEL(gate_streams, 0)
{
    Row row(arguments);
    int whole = arguments.count * row.width;
    InputRow<0> x(arguments.x, row.index, whole);
    InputRow<1> logits(arguments.logits, row.index, whole);
    row.write([&](int column) {
        float sum = 0;
#pragma unroll 4
        for (int stream = 0; stream < arguments.count; stream++)
            sum += x[stream * row.width + column] * sigmoid(logits[stream * row.width + column]);
        return sum;
    });
}
