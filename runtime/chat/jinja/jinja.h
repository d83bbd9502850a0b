/* The part of Jinja that chat templates use, with the settings that transformers gives it. */
#ifndef MOEC_JINJA_JINJA_H
#define MOEC_JINJA_JINJA_H

#include "runtime/chat/jinja/value.h"

/* Read-only once parsed, so any number of threads may render it. */
typedef struct jinja_template jinja_template;

/* MOEC_UNSUPPORTED for a construct that is not implemented and MOEC_BAD_INPUT for a mistake.
 * Either way the message starts with the line. */
MOEC_MUST_USE moec_status jinja_parse(const char *source, size_t size,
                                      jinja_template **out_template, moec_error *err);
void jinja_template_free(jinja_template *parsed);

/* `variables` is a dict. The result lives until `run` is finished. */
jinja_text jinja_render(jinja_run *run, const jinja_template *parsed, jinja_value variables);

#endif
