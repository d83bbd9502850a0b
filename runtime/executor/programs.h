/* Which of a plan's programs are in use, and in which order a step runs them. In full that is
 *
 *   draft, draft ..., place the chains, body, follow, head, accept
 *
 * A step without drafts needs only the body and the head, and `follow` if there is a draft model.
 */
#ifndef MOEC_EXECUTOR_PROGRAMS_H
#define MOEC_EXECUTOR_PROGRAMS_H

#include "runtime/executor/sizes.h"

/* Finds the smallest program of a kind with at least `rows`, or gives -1. */
int programs_find(const plan_file *plan, plan_program_kind kind, uint32_t rows);
/* Finds the sketched head of the same size as a head or a decode body, or gives -1. */
int programs_find_sketched_head(const plan_file *plan, const engine_sizes *sizes, int program);
bool programs_include(const engine_sizes *sizes, const plan_program *program);

/* These three append a step's parts. The draft model runs `passes` times, for so many chains. */
void programs_add_placing(const plan_file *plan, uint32_t passes, uint32_t chains,
                          program_list *list);
void programs_add_body(const plan_file *plan, const engine_sizes *sizes, int body,
                       program_list *list);
void programs_add_head(const plan_file *plan, int head, bool has_drafts, program_list *list);

typedef void program_list_visitor(void *context, const program_list *list);

/* Visits each whole decode step that is likely to run: one without drafts, one whose drafts the
 * host brings, and those in which the draft model gives every sequence as many. */
void programs_visit_joined(const plan_file *plan, const engine_sizes *sizes,
                           program_list_visitor *visit, void *context);

#endif
