/* cmocka, and a fixture that runs a test inside an empty folder of its own. */
#ifndef MOEC_TESTS_BASE_SCRATCH_H
#define MOEC_TESTS_BASE_SCRATCH_H

#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

static inline int enter_scratch(void **state)
{
    char pattern[] = "/tmp/moec test é XXXXXX";
    *state = mkdtemp(pattern) ? strdup(pattern) : NULL;
    return *state ? chdir(*state) : -1;
}

static inline int remove_entry(const char *path, const struct stat *facts, int kind,
                               struct FTW *place)
{
    (void)facts;
    (void)kind;
    (void)place;
    return remove(path);
}

static inline int leave_scratch(void **state)
{
    int result = chdir("/") == 0 ? nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS) : -1;
    free(*state);
    return result;
}

static inline void assert_mentions(const char *message, const char *words)
{
    if (!strstr(message, words))
        fail_msg("\"%s\" does not mention \"%s\"", message, words);
}

#endif
