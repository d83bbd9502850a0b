/* Mixes the streams, and adds a branch to each, where weigh_streams.cu does not do it.
 *
 * Computes  result[j] = post[j] * branch + the sum over i of mix[i, j] * streams[i]
 * Layout    See row_operation.cuh, which also says what bounds it. */
#include "templates/rows/row_operation.cuh"

struct Arguments {
    u64 *clock;
    const step_header *step;
    const void *streams;
    const void *branch;
    const void *weights;
    void *result;
    int width;
    int count;
};

ROW_KERNEL(update_streams, 0)
{
    Row row(arguments);
    int count = arguments.count;
    int size = row.width / count;
    InputRow streams = row.input<0>(arguments.streams);
    InputRow<1> branch(arguments.branch, row.index, size);
    InputRow<2> weights(arguments.weights, row.index, count * (count + 2));
    row.write([&](int column) {
        int to = column / size;
        float sum = weights[count + to] * branch[column % size];
        for (int from = 0; from < count; from++)
            sum += weights[(2 + from) * count + to] * streams[from * size + column % size];
        return sum;
    });
}
