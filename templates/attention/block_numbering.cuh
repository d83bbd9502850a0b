/* In prefill a block takes QUERIES queries of one sequence, which has GROUP for each row. A step's
 * blocks are numbered through, with gaps that are empty. */
#pragma once

#include "templates/common/kernel.cuh"

template <int GROUP, int QUERIES>
struct BlockNumbering {
    /* Adding the index leaves room for every earlier sequence's partly filled block, and needs no
     * sum. */
    static DEVICE int first_block_of(const step_header *step, int sequence)
    {
        return step->sequences[sequence].first_row * GROUP / QUERIES + sequence;
    }

    static DEVICE int count(const step_header *step)
    {
        int last = step->sequence_count - 1;
        return first_block_of(step, last) +
               (step->sequences[last].row_count * GROUP + QUERIES - 1) / QUERIES;
    }

    static DEVICE int sequence_of(const step_header *step, int block)
    {
        int low = 0;
        for (int high = step->sequence_count - 1; low < high;) {
            int middle = (low + high + 1) / 2;
            if (first_block_of(step, middle) <= block)
                low = middle;
            else
                high = middle - 1;
        }
        return low;
    }
};

/* For kernels whose blocks take single rows. */
DEVICE int sequence_of_row(const step_header *step, int row)
{
    int low = 0;
    for (int high = min(step->sequence_count - 1, row); low < high;) {
        int middle = (low + high + 1) / 2;
        if (step->sequences[middle].first_row <= row)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}
