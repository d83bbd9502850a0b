/* Starts a residual of several streams.
 *
 * Computes  result = `count` times x, side by side.
 * Layout    See row_operation.cuh, which also says what bounds it. */
#include "templates/rows/row_operation.cuh"

struct Arguments {
    u64 *clock;
    const step_header *step;
    const void *x;
    void *result;
    int width;
    int count;
};

ROW_KERNEL(repeat, 0)
{
    Row row(arguments);
    int size = row.width / arguments.count;
    InputRow<0> x(arguments.x, row.index, size);
    row.write([&](int column) { return x[column % size]; });
}
