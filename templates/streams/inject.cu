/* Adds a branch to each stream, with a weight of its own.
 *
 * Computes  result[i] = streams[i] + 2 * sigmoid(logits[i]) * branch
 * Layout    See row_operation.cuh, which also says what bounds it. */
#include "templates/common/activation.cuh"
#include "templates/rows/row_operation.cuh"

struct Arguments {
    u64 *clock;
    const step_header *step;
    const void *streams;
    const void *branch;
    const void *logits;
    void *result;
    int width;
    int count;
};

ROW_KERNEL(inject, 0)
{
    Row row(arguments);
    int size = row.width / arguments.count;
    InputRow streams = row.input<0>(arguments.streams);
    InputRow<1> branch(arguments.branch, row.index, size);
    InputRow<2> logits(arguments.logits, row.index, arguments.count);
    row.write([&](int column) {
        return streams[column] + 2 * sigmoid(logits[column / size]) * branch[column % size];
    });
}
