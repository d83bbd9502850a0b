/* What the parsers of statements and of expressions share.
 *
 * After a failure the parser sees only the end of the template, and still returns nodes. */
#ifndef MOEC_JINJA_PARSER_H
#define MOEC_JINJA_PARSER_H

#include "runtime/chat/jinja/lexer.h"
#include "runtime/chat/jinja/syntax.h"

typedef struct {
    jinja_run *run;
    const jinja_token *token;
    bool in_loop;     /* break and continue have a loop to act on. */
    bool in_scope;    /* Below the template's own scope. */
    jinja_node spare; /* Stands in for new nodes after a failure. */
} jinja_parser;

/* parser.c */

const jinja_token *jinja_peek(const jinja_parser *parser);
void jinja_advance(jinja_parser *parser);
/* Whether the token is this name or symbol. */
bool jinja_token_is(const jinja_token *token, const char *spelling);
bool jinja_sees(const jinja_parser *parser, const char *spelling);
bool jinja_accept(jinja_parser *parser, const char *spelling);
void jinja_fail_expected(jinja_parser *parser, const char *what);
void jinja_require(jinja_parser *parser, const char *spelling);
const char *jinja_require_name(jinja_parser *parser);
/* Whether a list with commas goes on. Takes the comma, or `closer` if it ends. */
bool jinja_has_next_item(jinja_parser *parser, bool is_first, const char *closer);
jinja_node *jinja_new_node(jinja_parser *parser, jinja_node_kind kind, jinja_node *left);
/* Puts `node` at the end of a list, and returns the new end. */
jinja_node **jinja_link(jinja_node **end, jinja_node *node);

/* parse_expression.c */

jinja_node *jinja_parse_expression(jinja_parser *parser);
/* Stops before an `if`. */
jinja_node *jinja_parse_or(jinja_parser *parser);
/* One item, or a tuple of them without brackets. */
jinja_node *jinja_parse_tuple(jinja_parser *parser, jinja_node *(*parse_item)(jinja_parser *));
/* The name and arguments that follow a |. */
jinja_node *jinja_parse_filter(jinja_parser *parser, jinja_node *subject);

#endif
