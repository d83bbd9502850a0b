/* Rotary embeddings on the last elements of each head.
 *
 * Computes  Elements 2j and 2j + 1 of the last `rotated`, turned by angle j or by minus that. The
 *           others stay as they are.
 * Layout    See row_operation.cuh, which also says what bounds it. */
#include "templates/rows/rotation.cuh"

struct Arguments {
    u64 *clock;
    const step_header *step;
    const void *x;
    const TwoFloats *angles;
    void *result;
    int width;
    int head_size;
    int rotated;
    int backwards;
};

ROW_KERNEL(rotate_last, 0)
{
    rotate_row<true>(arguments, arguments.rotated, arguments.head_size - arguments.rotated,
                     arguments.backwards);
}
