#include "passes/ir/tuning.h"

#include <stdio.h>
#include <string.h>

tuning_site tuning_site_of(const ir_graph *graph, plan_program_kind kind, const ir_op *op)
{
    tuning_site site = {""};
    const char *name = ir_opcode_name(op->code);
    const ir_matrix *matrix = op->matrices[0];
    bool reads_state =
        op->code == IR_ATTEND || op->code == IR_FINISH_AND_ATTEND || op->code == IR_RECUR;
    if (matrix && !ir_looks_up(op)) {
        snprintf(site.text, sizeof site.text, "%s %dx%d", name, matrix->rows, matrix->columns);
    } else if (reads_state && kind == PLAN_PROGRAM_DECODE) {
        const ir_state *state = ir_state_of(graph, op);
        snprintf(site.text, sizeof site.text, "%s %d window %d", name, state->type.width,
                 state->window);
    }
    return site;
}

bool tuning_site_has_backends(const tuning_site *site)
{
    const char *name = ir_opcode_name(IR_EXPERTS);
    return strncmp(site->text, name, strlen(name)) == 0;
}

tuning_entry *tuning_find(const moec_tuning *tuning, plan_program_kind kind, int rows,
                          const tuning_site *site)
{
    for (size_t i = 0; tuning && i < tuning->count; i++) {
        tuning_entry *entry = &tuning->items[i];
        if (entry->kind == kind && entry->rows == rows && strcmp(entry->site.text, site->text) == 0)
            return entry;
    }
    return NULL;
}
