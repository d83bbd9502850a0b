/* The values that templates compute with, which behave as Python's do.
 *
 * Values are immutable and live in a run. The first failure sticks to the run; after it every
 * function still returns something harmless, so callers check once, at the end. */
#ifndef MOEC_JINJA_VALUE_H
#define MOEC_JINJA_VALUE_H

#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/arena.h"

enum {
    JINJA_MAX_SOURCE_BYTES = 1 << 20,
    JINJA_MAX_TEXT_BYTES = 64 << 20,
    JINJA_MAX_MEMORY_BYTES = 1 << 30,
    JINJA_MAX_STEPS = 200000000,
    JINJA_MAX_DEPTH = 512,
    JINJA_MAX_ARGUMENTS = 32,
    JINJA_MAX_RANGE = 100000,
    JINJA_BYTES_PER_STEP = 16,
};

/* The memory, the limits and the outcome of one parse or render. Not thread-safe. */
typedef struct {
    moec_arena arena;
    moec_status status;
    moec_error error;
    size_t steps_left;
    int depth;
    int line; /* Of the template, for messages; 0 outside it. */
} jinja_run;

/* Unused space behind a text or list. Whoever holds the piece that ends at `next` appends in
 * place, which keeps `x = x + y` in a loop linear and changes no other value. */
typedef struct {
    char *next;
    char *end;
    size_t capacity;
} jinja_room;

typedef struct {
    const char *data;  /* No NUL follows it. */
    const char *marks; /* For each byte, 1 if it came from the request. NULL if none did. */
    size_t size;
    jinja_room *room;
} jinja_text;

typedef struct jinja_value jinja_value;

typedef struct {
    const jinja_value *items;
    size_t count;
    jinja_room *room;
} jinja_list;

typedef struct {
    jinja_list over;
    size_t index;
} jinja_loop;

typedef enum {
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOLEAN,
    JINJA_INTEGER,
    JINJA_FLOAT,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_GENERATOR, /* A list that counts as true even when it is empty. */
    JINJA_DICT,      /* A list of keys, each followed by its value. */
    JINJA_NAMESPACE,
    JINJA_LOOP,
    JINJA_MACRO,
    JINJA_FUNCTION,
    JINJA_METHOD, /* Named but not called. */
} jinja_kind;

struct jinja_value {
    jinja_kind kind;
    bool opaque; /* A string in which the `in` operator finds nothing. */
    union {
        const char *name; /* What is undefined; NULL for an argument that was left out. */
        int64_t integer;  /* Booleans too. */
        struct {
            double real;
            const char *digits; /* Set for a JSON integer too large for 64 bits. */
        };
        jinja_text text;
        jinja_list list;
        struct jinja_scope *scope;
        const jinja_loop *loop;
        const struct jinja_node *macro;
        const struct jinja_builtin *function;
    };
};

/* run.c */

void jinja_run_start(jinja_run *run);
/* Frees every value of the run and gives its first failure. */
MOEC_MUST_USE moec_status jinja_run_finish(jinja_run *run, moec_error *err);
/* Both give an undefined value. The first is MOEC_BAD_INPUT; the second is MOEC_UNSUPPORTED and
 * adds "is not supported". */
jinja_value jinja_fail(jinja_run *run, const char *format, ...) MOEC_PRINTF(2);
jinja_value jinja_refuse(jinja_run *run, const char *format, ...) MOEC_PRINTF(2);
void jinja_fail_memory(jinja_run *run);
/* Zeroed; NULL once the run has failed. */
void *jinja_allocate(jinja_run *run, size_t size);
/* False once the run has failed. Loops that depend on input call it. */
bool jinja_spend(jinja_run *run, size_t steps);
/* Guards one level of recursion. When it gives true, jinja_leave must follow. */
bool jinja_enter(jinja_run *run);
void jinja_leave(jinja_run *run);

static inline bool jinja_ok(const jinja_run *run)
{
    return run->status == MOEC_OK;
}

/* value.c */

jinja_value jinja_undefined(const char *name);
jinja_value jinja_none(void);
jinja_value jinja_boolean(bool truth);
jinja_value jinja_integer(int64_t integer);
jinja_value jinja_float(double real);
jinja_value jinja_string(jinja_text text);
jinja_value jinja_collection(jinja_kind kind, jinja_list list);

const char *jinja_kind_name(jinja_value value);
bool jinja_is_whole(jinja_value value);
bool jinja_is_number(jinja_value value);
/* Neither undefined nor none. */
bool jinja_is_given(jinja_value value);
bool jinja_is_word(jinja_value value, const char *word);
bool jinja_is_true(jinja_value value);
double jinja_real(jinja_value number);
bool jinja_equal(jinja_run *run, jinja_value left, jinja_value right);
/* Below, at or above 0. Fails for values that have no order. */
int jinja_compare(jinja_run *run, jinja_value left, jinja_value right);
/* These two fail, naming `user`, for any other kind. */
jinja_text jinja_expect_text(jinja_run *run, jinja_value value, const char *user);
int64_t jinja_expect_integer(jinja_run *run, jinja_value value, const char *user);

/* collections.c */

void jinja_push(jinja_run *run, jinja_list *list, jinja_value item);
/* What a for loop would visit. */
jinja_list jinja_iterate(jinja_run *run, jinja_value value);
/* A dict's (key, value) tuples. */
jinja_list jinja_entries(jinja_run *run, jinja_value dict);
/* NULL when the key is absent or `dict` is no dict. */
const jinja_value *jinja_lookup(jinja_run *run, jinja_value dict, jinja_value key);
/* Undefined where jinja_lookup gives NULL. */
jinja_value jinja_member(jinja_run *run, jinja_value dict, const char *key);
/* Makes `*dict` a dict that has this entry. Other holders of the old dict see no change. */
void jinja_put(jinja_run *run, jinja_value *dict, jinja_value key, jinja_value value);
/* `items` in the order of their `keys`; stable. */
jinja_list jinja_sort(jinja_run *run, jinja_list items, jinja_list keys, bool reverse);

/* from_json.c */

/* Every string and key is marked as the request's if `marked`. Text that is not JSON fails the
 * call and leaves the run as it was. */
MOEC_MUST_USE moec_status jinja_from_json(jinja_run *run, const char *json, size_t size,
                                          bool marked, jinja_value *out_value, moec_error *err);

#endif
