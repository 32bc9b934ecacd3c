// What the command line's words stand for: the epilogue's text, and the arrays of NAME=VALUE.
#ifndef CLI_VALUE_H
#define CLI_VALUE_H

#include "array.h"

// The text itself, or that of @FILE.
const char *load_epilogue(const char *word);

// Without `with_data`, only the layout is made.
array load_value(const char *assignment, bool with_data);

// "a", "b", "b[1]"...
bool names_operand(const char *name);

#endif
