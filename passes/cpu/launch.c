#include "passes/cpu/launch.h"

cpu_matrix cpu_matrix_of(const stored_weight *weight)
{
    const ir_matrix *matrix = weight->matrices[0];
    return (cpu_matrix){
        .format = cpu_panel_format(matrix->format),
        .rows = matrix->rows,
        .columns = matrix->columns,
        .group = matrix->group,
    };
}

cpu_cache cpu_cache_of(const lowering *lower, const ir_op *op)
{
    const ir_state *cache = lower_state(lower, op);
    return (cpu_cache){
        .kind = lower_cache_kind(lower, op),
        .kv_heads = cache->kind == IR_KEYS_AND_VALUES ? cache->heads : 1,
        .head_size = cache->type.width,
        .skips_first = cache->skips_first,
    };
}

void cpu_size_weight(stored_weight *weight)
{
    cpu_matrix matrix = cpu_matrix_of(weight);
    weight->units = divide_up(matrix.rows, PANEL_ROWS);
    weight->unit_bytes = panel_bytes(matrix.format, matrix.columns, matrix.group);
}

void cpu_launch_row_kernel(lowering *lower, ir_opcode code, const row_arguments *arguments)
{
    unsigned char bytes[PLAN_MAX_ARGUMENT_BYTES] = {0};
    size_t place_bytes = (size_t)arguments->place_count * sizeof(void *);
    size_t number_bytes = (size_t)arguments->number_count * sizeof(int32_t);
    memcpy(bytes + place_bytes, arguments->numbers, number_bytes);
    const char *name = ir_opcode_name(code);
    module_launch *launch = lower_launch(lower, name, name, NULL, bytes,
                                         round_up(place_bytes + number_bytes, sizeof(void *)));
    for (int i = 0; i < arguments->place_count; i++)
        launch_bind(launch, (size_t)i * sizeof(void *), arguments->places[i],
                    i + 1 < arguments->place_count ? ACCESS_READS : ACCESS_WRITES);
    launch->traffic.weight_bytes = arguments->weight_bytes;
}
