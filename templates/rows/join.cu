/* Puts two values side by side.
 *
 * Computes  result = [first, second]
 * Layout    See row_operation.cuh, which also says what bounds it. */
#include "templates/rows/row_operation.cuh"

struct Arguments {
    u64 *clock;
    const step_header *step;
    const void *first;
    const void *second;
    void *result;
    int width;
    int first_width;
};

ROW_KERNEL(join, 0)
{
    Row row(arguments);
    int split = arguments.first_width;
    InputRow<0> first(arguments.first, row.index, split);
    InputRow<1> second(arguments.second, row.index, row.width - split);
    row.write([&](int column) { return column < split ? first[column] : second[column - split]; });
}
