/* Steps made by hand, without a scheduler: how known answers are worked out and checked. */
#ifndef MOEC_PLAN_STEP_BUILDER_H
#define MOEC_PLAN_STEP_BUILDER_H

#include <stdint.h>

#include "runtime/plan/step.h"

/* Positions [first_position, first_position + row_count) of a sequence. Every cache kind uses the
 * same pages, which the page-table buffer lists from entry `table_start` on. */
typedef struct {
    int first_position;
    int row_count;
    int table_start;
} step_span;

static inline step_row *step_rows(step_header *step)
{
    return (step_row *)(step + 1);
}

/* Appends a sequence, whose slot is its index. `tokens` is indexed by position. */
static inline void step_add_span(step_header *step, step_span span, const int32_t *tokens,
                                 const int32_t *page_tables)
{
    int slot = step->sequence_count++;
    step_sequence *sequence = &step->sequences[slot];
    *sequence = (step_sequence){step->row_count, span.row_count, span.first_position};
    for (int kind = 0; kind < STEP_MAX_CACHE_KINDS; kind++)
        sequence->page_table[kind] = span.table_start;
    for (int offset = 0; offset < span.row_count; offset++) {
        int position = span.first_position + offset;
        int page = page_tables[span.table_start + position / PAGE_TOKENS];
        step_row *row = &step_rows(step)[step->row_count++];
        *row = (step_row){tokens[position], position, slot};
        for (int kind = 0; kind < STEP_MAX_CACHE_KINDS; kind++)
            row->cache_place[kind] = page * PAGE_TOKENS + position % PAGE_TOKENS;
    }
}

/* Appends a head row that samples, into the slot of its own index. */
static inline void step_add_head_row(step_header *step, int row)
{
    int index = step->head_row_count++;
    step->head_rows[index] =
        (step_head_row){row, index, step_rows(step)[row].position, STEP_NO_TARGET};
}

#endif
