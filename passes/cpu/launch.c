#include "passes/cpu/launch.h"

#include <math.h>

operand cpu_live_rows(const lowering *lower)
{
    bool head = lower->program->kind == PLAN_PROGRAM_HEAD;
    return lower_offset(lower_buffer(PLAN_BUFFER_STEP), head ? offsetof(step_header, head_row_count)
                                                             : offsetof(step_header, row_count));
}

operand cpu_float_output(lowering *lower, const ir_op *op)
{
    return lower_output(lower, op->outputs[0], lower_width(lower, op->outputs[0]) * sizeof(float));
}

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

void cpu_size_weight(stored_weight *weight)
{
    cpu_matrix matrix = cpu_matrix_of(weight);
    weight->units = divide_up(matrix.rows, PANEL_ROWS);
    weight->unit_bytes = panel_bytes(matrix.format, matrix.columns, matrix.group);
}

void cpu_launch_glu(lowering *lower, ir_glu glu, int width, operand gate, operand up,
                    operand output)
{
    bool clamped = glu.kind == GLU_CLAMPED;
    cpu_glu_arguments arguments = {
        .width = width,
        .alpha = clamped ? glu.alpha : 1,
        .limit = clamped ? glu.limit : INFINITY,
        .up_offset = clamped ? 1 : 0,
    };
    module_launch *launch = CPU_LAUNCH(lower, "glu");
    CPU_READS(launch, rows, cpu_live_rows(lower));
    CPU_READS(launch, gate, gate);
    CPU_READS(launch, up, up);
    CPU_WRITES(launch, output, output);
}
