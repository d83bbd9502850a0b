#include "runtime/executor/programs.h"

#include "runtime/base/numbers.h"

int programs_find(const plan_file *plan, plan_program_kind kind, uint32_t rows)
{
    for (size_t index = 0; index < plan->program_count; index++) {
        if (plan->programs[index].kind == kind && plan->programs[index].rows >= rows)
            return (int)index;
    }
    return -1;
}

int programs_find_sketched_head(const plan_file *plan, const engine_sizes *sizes, int program)
{
    uint32_t rows = plan->programs[program].rows;
    int found = programs_find(plan, PLAN_PROGRAM_SKETCHED_HEAD, rows);
    return sizes->sketches > 0 && found >= 0 && plan->programs[found].rows == rows ? found : -1;
}

bool programs_include(const engine_sizes *sizes, const plan_program *program)
{
    if (plan_runs_draft_model(program->kind) && sizes->drafts.source != DRAFT_MODEL)
        return false;
    switch (program->kind) {
    case PLAN_PROGRAM_DECODE:
    case PLAN_PROGRAM_DRAFT:
    case PLAN_PROGRAM_FOLLOW_DECODE:
        return program->rows <= sizes->decode_rows;
    case PLAN_PROGRAM_PREFILL:
    case PLAN_PROGRAM_FOLLOW_PREFILL:
        return program->rows <= sizes->prefill_rows;
    case PLAN_PROGRAM_HEAD:
        return program->rows <= sizes->head_rows;
    case PLAN_PROGRAM_SKETCHED_HEAD:
    case PLAN_PROGRAM_MAKE_SKETCH:
        return sizes->sketches > 0 && program->rows <= sizes->head_rows;
    case PLAN_PROGRAM_PLACE_CHAINS:
    case PLAN_PROGRAM_ACCEPT:
        return sizes->drafts.source != DRAFT_NONE && program->rows <= sizes->decode_rows;
    default:
        return true;
    }
}

static void add(program_list *list, int program)
{
    list->items[list->count++] = program;
}

void programs_add_placing(const plan_file *plan, uint32_t passes, uint32_t chains,
                          program_list *list)
{
    for (uint32_t pass = 0; pass < passes; pass++)
        add(list, programs_find(plan, PLAN_PROGRAM_DRAFT, chains));
    add(list, programs_find(plan, PLAN_PROGRAM_PLACE_CHAINS, 0));
}

void programs_add_body(const plan_file *plan, const engine_sizes *sizes, int body,
                       program_list *list)
{
    const plan_program *program = &plan->programs[body];
    plan_program_kind follower = program->kind == PLAN_PROGRAM_DECODE ? PLAN_PROGRAM_FOLLOW_DECODE
                                                                      : PLAN_PROGRAM_FOLLOW_PREFILL;
    add(list, body);
    if (sizes->drafts.source == DRAFT_MODEL)
        add(list, programs_find(plan, follower, program->rows));
}

void programs_add_head(const plan_file *plan, int head, bool has_drafts, program_list *list)
{
    add(list, head);
    if (has_drafts)
        add(list, programs_find(plan, PLAN_PROGRAM_ACCEPT, plan->programs[head].rows));
}

typedef struct {
    const plan_file *plan;
    const engine_sizes *sizes;
    program_list_visitor *visit;
    void *context;
} joined_walk;

/* `start` has the programs before the body, if the step has drafts. */
static void visit_with_each_head(const joined_walk *walk, program_list start, int body)
{
    const plan_file *plan = walk->plan;
    int heads[] = {programs_find(plan, PLAN_PROGRAM_HEAD, plan->programs[body].rows),
                   programs_find_sketched_head(plan, walk->sizes, body)};
    for (size_t i = 0; i < MOEC_COUNT(heads) && heads[i] >= 0; i++) {
        program_list list = start;
        programs_add_body(plan, walk->sizes, body, &list);
        programs_add_head(plan, heads[i], start.count > 0, &list);
        walk->visit(walk->context, &list);
    }
}

/* The decode bodies are the first programs. A step takes the smallest that holds its rows. */
static uint32_t fewest_rows(const plan_file *plan, int body)
{
    return body == 0 ? 1 : plan->programs[body - 1].rows + 1;
}

static void visit_passes(const joined_walk *walk, uint32_t passes, int body)
{
    const plan_file *plan = walk->plan;
    uint32_t chains = (uint32_t)divide_up(fewest_rows(plan, body), passes + 1);
    uint32_t most = MOEC_MIN(plan->programs[body].rows / (passes + 1), walk->sizes->sequences);
    while (chains <= most) {
        program_list start = {0};
        programs_add_placing(plan, passes, chains, &start);
        visit_with_each_head(walk, start, body);
        chains = plan->programs[start.items[0]].rows + 1;
    }
}

static void visit_body(const joined_walk *walk, int body)
{
    const draft_sizes *drafts = &walk->sizes->drafts;
    if (fewest_rows(walk->plan, body) <= walk->sizes->sequences)
        visit_with_each_head(walk, (program_list){0}, body);
    if (drafts->source == DRAFT_NONE || walk->plan->programs[body].rows == 1)
        return;
    program_list start = {0};
    programs_add_placing(walk->plan, 0, 0, &start);
    visit_with_each_head(walk, start, body);
    for (uint32_t passes = 1; drafts->source == DRAFT_MODEL && passes <= drafts->most_tokens;
         passes++)
        visit_passes(walk, passes, body);
}

void programs_visit_joined(const plan_file *plan, const engine_sizes *sizes,
                           program_list_visitor *visit, void *context)
{
    /* Ranks must launch graphs from the same capture, and one replica may need its head apart where
     * another does not. */
    if (split_ranks(&plan->split) > 1)
        return;
    joined_walk walk = {plan, sizes, visit, context};
    for (int body = 0; (size_t)body < plan->program_count; body++)
        if (plan->programs[body].kind == PLAN_PROGRAM_DECODE &&
            programs_include(sizes, &plan->programs[body]))
            visit_body(&walk, body);
}
