/* Makes a plan's checks its bodies. */
#include "runtime/plan/plan.h"

static void keep_buffers_of(const plan_file *whole, const plan_program *check, plan_buffer *buffers)
{
    for (uint32_t i = 0; i < check->launch_count; i++) {
        const plan_launch *launch = &whole->launches[check->first_launch + i];
        for (uint32_t k = 0; k < launch->relocation_count; k++) {
            uint32_t used = whole->relocations[launch->first_relocation + k].buffer;
            buffers[used] = whole->buffers[used];
        }
    }
}

/* The later layers get no cache and no states. */
static moec_status cut_part(const plan_file *whole, moec_arena *arena, plan_file *cut,
                            moec_error *err)
{
    plan_program *programs =
        arena_copy(arena, whole->programs, whole->program_count * sizeof *programs);
    plan_buffer *buffers = arena_copy(arena, whole->buffers, whole->buffer_count * sizeof *buffers);
    if (!programs || !buffers)
        return moec_out_of_memory(err);
    for (size_t i = 0; i < whole->buffer_count; i++)
        if (buffers[i].role == PLAN_BUFFER_CACHE || buffers[i].role == PLAN_BUFFER_STATES ||
            buffers[i].role == PLAN_BUFFER_DRAFT_UPDATES)
            buffers[i].bytes_each = 0;
    for (size_t i = 0; i < whole->check_count; i++) {
        programs[i] = whole->checks[i].program;
        keep_buffers_of(whole, &programs[i], buffers);
    }
    cut->programs = programs;
    cut->buffers = buffers;
    cut->is_cut = true;
    return MOEC_OK;
}

moec_status plan_cut_to_checks(const plan_file *whole, moec_arena *arena, plan_file *out_cut,
                               moec_error *err)
{
    *out_cut = *whole;
    for (plan_file *cut = out_cut; whole && whole->check_count > 0; whole = whole->next) {
        MOEC_TRY(cut_part(whole, arena, cut, err));
        if (!whole->next)
            break;
        cut->next = arena_copy(arena, whole->next, sizeof *whole);
        cut = cut->next;
        if (!cut)
            return moec_out_of_memory(err);
    }
    return MOEC_OK;
}
