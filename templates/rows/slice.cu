/* Takes a rank's columns of a value that every rank has whole.
 *
 * Computes  result[j] = x[first + j]
 * Layout    See row_operation.cuh, which also says what bounds it. */
#include "templates/rows/row_operation.cuh"

struct Arguments {
    u64 *clock;
    const step_header *step;
    const void *x;
    void *result;
    int width;
    int whole_width;
    int first;
};

ROW_KERNEL(slice, 0)
{
    Row row(arguments);
    InputRow<0> x(arguments.x, row.index, arguments.whole_width);
    row.write([&](int column) { return x[arguments.first + column]; });
}
