// The problems whose texts were seen lately, so that a repeated call of an operator parses nothing.
#ifndef EG_BINDINGS_PARSED_H
#define EG_BINDINGS_PARSED_H

#include "epigemm.h"

// As eg_problem_parse, of a text with `length` bytes before its terminator.
eg_status eg_parse_once(const char *text, size_t length, const eg_problem **problem);

#endif
