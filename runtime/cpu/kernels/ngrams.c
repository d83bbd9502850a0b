/* IR_NGRAMS, as the rows that each token's last few choose, and then the look-up of those.
 *
 * Layout    The table is in LAYOUT_TABLE of passes/ir/module.h.
 * Bound by  the latency of memory. */
#include "runtime/cpu/kernels/kernels.h"

static void hash_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_hash_ngrams_arguments *arguments = context;
    size_t length = arguments->length;
    size_t all_heads = (length - 1) * arguments->heads;
    const uint64_t *sizes = arguments->terms + length;
    const float *last = arguments->tokens + (row + 1) * length - 1;
    uint64_t hash = (uint64_t)*last * arguments->terms[0];
    bool has_ended = false;
    for (size_t back = 1; back < length; back++) {
        has_ended |= (int)*(last - back) == arguments->end_token;
        uint64_t token = has_ended ? (uint64_t)arguments->end_token : (uint64_t) * (last - back);
        hash ^= token * arguments->terms[back];
        for (size_t head = (back - 1) * arguments->heads; head < back * arguments->heads; head++)
            arguments->table_rows[row * all_heads + head] =
                (int)(hash % sizes[head] + sizes[all_heads + head]);
    }
}

void cpu_hash_ngrams(const cpu_machine *machine, const cpu_hash_ngrams_arguments *arguments)
{
    cpu_each_row(machine, hash_row, arguments, *arguments->rows,
                 (size_t)arguments->length * arguments->heads);
}

void cpu_read_table_row(const cpu_look_up_arguments *arguments, const uint8_t *stored, size_t index)
{
    float *output = arguments->output + index * arguments->columns;
    float scale = 1;
    if (arguments->is_fp8)
        memcpy(&scale, stored + arguments->row_bytes - sizeof scale, sizeof scale);
    for (int i = 0; i < arguments->columns; i++)
        output[i] = arguments->is_fp8 ? scale * e4m3_to_float(stored[i])
                                      : bf16_to_float(((const uint16_t *)stored)[i]);
}

static void look_up_one(const cpu_machine *machine, const void *context, size_t index)
{
    (void)machine;
    const cpu_look_up_arguments *arguments = context;
    size_t start = (size_t)arguments->table_rows[index] * arguments->row_bytes;
    cpu_read_table_row(arguments, arguments->table + start, index);
}

void cpu_look_up(const cpu_machine *machine, const cpu_look_up_arguments *arguments)
{
    cpu_each_row(machine, look_up_one, arguments, (size_t)*arguments->rows * arguments->heads,
                 arguments->columns);
}
