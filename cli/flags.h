// The command line, parsed.
#ifndef CLI_FLAGS_H
#define CLI_FLAGS_H

#include <stdio.h>

#include "common.h"

typedef enum command { RUN = 1, EXPLAIN = 2, EMIT = 4, INFO = 8, TUNE = 16, CACHE = 32 } command;

typedef struct request {
  command command;
  const char *epilogue;
  const char **values;  // NAME=VALUE, or the words after `cache`
  int value_count;
  eg_options options;
  const char *output, *format, *name;
  int check, source, json, dot, estimate;
} request;

// Answers --help and --version itself, and exits.
request parse_command_line(int count, char **words);

#endif
