/* Rotary embeddings as a row kernel, for either way of pairing a head's elements. */
#pragma once

#include "templates/rows/row_operation.cuh"

/* Turns `rotated` elements of each head, from `first` on. The arguments have x, its `angles`, which
 * are [rows, rotated / 2] of a cosine and a sine, and the head size. */
template <bool ADJACENT, class Arguments>
DEVICE void rotate_row(const Arguments &arguments, int rotated, int first = 0,
                       bool backwards = false)
{
    Row row(arguments);
    InputRow<0> x(arguments.x, row.index, row.width);
    int pairs = rotated / 2;
    int distance = ADJACENT ? 1 : pairs;
    row.write([&](int column) {
        int within = column % arguments.head_size - first;
        if (within < 0 || within >= rotated)
            return x[column];
        bool is_second = ADJACENT ? within % 2 == 1 : within >= pairs;
        TwoFloats angle =
            arguments.angles[row.index * pairs + (ADJACENT ? within / 2 : within % pairs)];
        float partner = is_second ? x[column - distance] : -x[column + distance];
        return x[column] * angle.first + (backwards ? -partner : partner) * angle.second;
    });
}
