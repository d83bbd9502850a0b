/* A temporary folder that a test writes a checkpoint's files into. */
#ifndef MOEC_TESTS_FAMILIES_SCRATCH_H
#define MOEC_TESTS_FAMILIES_SCRATCH_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* A fixture's two halves. */
int scratch_create(void **state);
int scratch_remove(void **state);

const char *scratch_folder(void);
void scratch_write(const char *name, const void *data, size_t size);
/* Takes ' for ", which keeps JSON in C strings readable. */
void scratch_write_json(const char *name, const char *text);

void assert_mentions(const char *message, const char *words);

#endif
