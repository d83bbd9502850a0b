/* Leaves a router only the experts that a table lists for the row's token.
 *
 * Computes  result = logits for those, and minus infinity for all others.
 * Layout    See row_operation.cuh, which also says what bounds it. The table is [tokens, top_k]. */
#include "templates/rows/row_operation.cuh"

struct Arguments {
    u64 *clock;
    const step_header *step;
    const void *logits;
    const void *token;
    const float *experts;
    void *result;
    int width;
    int top_k;
};

ROW_KERNEL(pin_experts, 0)
{
    Row row(arguments);
    if (!row.is_live)
        return;
    InputRow logits = row.input<0>(arguments.logits);
    int token = static_cast<int>(InputRow<1>(arguments.token, row.index, 1)[0]);
    const float *pinned = arguments.experts + token * arguments.top_k;
    row.write([&](int column) {
        bool is_pinned = false;
        for (int i = 0; i < arguments.top_k; i++)
            is_pinned |= static_cast<int>(pinned[i]) == column;
        return is_pinned ? logits[column] : negative_infinity();
    });
}
