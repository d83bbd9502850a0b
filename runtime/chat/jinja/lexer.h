/* Template source to tokens. White-space control is applied here. */
#ifndef MOEC_JINJA_LEXER_H
#define MOEC_JINJA_LEXER_H

#include "runtime/chat/jinja/value.h"

typedef enum {
    TOKEN_END,
    TOKEN_TEXT,
    TOKEN_NAME,
    TOKEN_CONSTANT,
    TOKEN_SYMBOL, /* An operator, a bracket, or one of {{ }} {% %}. */
} jinja_token_kind;

typedef struct jinja_token {
    jinja_token_kind kind;
    int line;
    const char *spelling;
    jinja_value value; /* Of text and constants. */
    const struct jinja_token *next;
} jinja_token;

/* A chain that ends with TOKEN_END, unless the run has failed. */
const jinja_token *jinja_tokenize(jinja_run *run, const char *source, size_t size);

/* A decimal number in Python's spelling; undefined for any other text. */
jinja_value jinja_read_number(jinja_run *run, jinja_text text);

#endif
