moec_part(moec_jinja
  SOURCES access.c builtins.c collections.c from_json.c functions.c lexer.c list_filters.c methods.c
          operators.c parse_expression.c parse_statement.c parser.c predicates.c print.c render.c
          run.c strings.c text.c value.c value_filters.c
  USES moec_base dep::utf8proc)
