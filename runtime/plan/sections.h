/* The steps of plan_open. Their errors leave out the path. */
#ifndef MOEC_PLAN_SECTIONS_H
#define MOEC_PLAN_SECTIONS_H

#include "runtime/plan/plan.h"

#define plan_damaged(err, ...) moec_fail((err), MOEC_BAD_PLAN, "damaged plan: " __VA_ARGS__)
#define plan_too_new(err, ...)                                                                     \
    moec_fail((err), MOEC_UNSUPPORTED, "this plan needs a newer moerun: " __VA_ARGS__)

/* Points the plan's tables into `metadata`, or at copies where the record size is not today's. */
MOEC_MUST_USE moec_status plan_find_sections(plan_file *plan, const char *metadata,
                                             moec_error *err);

/* Checks every index, range and enumeration in the tables, and fills in extent_offsets and
 * answers. */
MOEC_MUST_USE moec_status plan_verify_tables(plan_file *plan, moec_error *err);

/* Checks that a plan has the parts that its split needs, and that they belong together. */
MOEC_MUST_USE moec_status plan_verify_parts(const plan_file *plan, moec_error *err);

#endif
