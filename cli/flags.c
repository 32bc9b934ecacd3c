#include "flags.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

typedef enum flag_kind { SWITCH, TEXT, TYPE, INT, INT64 } flag_kind;

typedef struct flag {
  const char *name, *argument;
  flag_kind kind;
  int offset;  // in a request
  int commands;
  const char *help;
} flag;

enum { PLANNERS = RUN | EXPLAIN | EMIT | TUNE };

#define AT(member) offsetof(request, member)
static const flag flags[] = {
    {"-o", "PATH", TEXT, AT(output), RUN | EMIT,
     "run: the .npy file, or a directory for NAME.npy; emit: the directory"},
    {"--check", "", SWITCH, AT(check), RUN, "run: compare the outputs with a float64 evaluation"},
    {"--source", "", SWITCH, AT(source), EXPLAIN, "explain: print the kernels' source"},
    {"--json", "", SWITCH, AT(json), EXPLAIN | TUNE, "explain, tune: print JSON"},
    {"--dot", "", SWITCH, AT(dot), EXPLAIN, "explain: print the stages for Graphviz"},
    {"--estimate", "", SWITCH, AT(estimate), EXPLAIN, "explain: compile nothing, and print shapes and times"},
    {"--format", "c|pytorch", TEXT, AT(format), EMIT, "emit: the kind of project"},
    {"--name", "NAME", TEXT, AT(name), EMIT, "emit: the project's name, an identifier"},
    {"--target", "TARGET", TEXT, AT(options.target), PLANNERS,
     "cpu, sm_80, sm_86, sm_89, sm_90a...; by default the GPU, if any"},
    {"--out-dtype", "TYPE", TYPE, AT(options.out_dtype), PLANNERS, "for outputs whose type nothing else decides"},
    {"--fast-accum", "", SWITCH, AT(options.fast_accum), PLANNERS, "FP8: keep partial sums in the short accumulator"},
    {"--tf32", "", SWITCH, AT(options.tf32), PLANNERS, "f32: round the operands to tf32"},
    {"--precise", "", SWITCH, AT(options.precise), PLANNERS, "libm's accuracy in every function"},
    {"--batch-invariant", "", SWITCH, AT(options.batch_invariant), PLANNERS,
     "a row's bits depend neither on M nor on its position"},
    {"--dynamic", "", SWITCH, AT(options.dynamic), PLANNERS, "compile kernels that suit any M"},
    {"--max-m", "ROWS", INT64, AT(options.max_m), PLANNERS, "compile the best kernels for every M up to this"},
    {"--allow", "REGEX", TEXT, AT(options.allow), PLANNERS, "use only kernels whose names match"},
    {"--deny", "REGEX", TEXT, AT(options.deny), PLANNERS, "use no kernel whose name matches"},
    {"--max-candidates", "COUNT", INT, AT(options.max_candidates), PLANNERS, "keep only so many candidates"},
    {"--tune", "", SWITCH, AT(options.tune), PLANNERS, "time the candidates, unless a winner is stored"},
    {"--debug", "", SWITCH, AT(options.debug), PLANNERS, "line information; launches print their arguments"},
};

static const struct {
  const char *name;
  command command;
} commands[] = {{"run", RUN}, {"explain", EXPLAIN}, {"emit", EMIT}, {"tune", TUNE}, {"cache", CACHE}, {"info", INFO}};

static void print_help(void) {
  printf(
      "Multiplies a by b and applies a formula to the product, accum, in one kernel.\n\n"
      "usage: epigemm run     EPILOGUE NAME=VALUE... [-o PATH] [--check]\n"
      "       epigemm explain EPILOGUE NAME=VALUE... [--source | --json | --dot | --estimate]\n"
      "       epigemm emit    EPILOGUE NAME=VALUE... --format c|pytorch --name NAME -o DIR\n"
      "       epigemm tune    EPILOGUE NAME=VALUE... [--json]\n"
      "       epigemm cache   [list | export FILE | import FILE | clear [kernels | tuning]]\n"
      "       epigemm info | --help | --version\n\n"
      "       epigemm run 'gelu(accum + bias)' a=x.npy b=w.npy:T bias=b.npy -o d.npy\n"
      "       epigemm run 'accum * s' a=i8:16x4096 b=i4:4096x4096:T s=0.5 --check\n\n"
      "EPILOGUE is the formula's text, or @FILE. The names are a, b and the formula's inputs. A VALUE is\n"
      "  a number               a host scalar\n"
      "  FILE.npy[:TYPE][:T]    an array, converted to TYPE; :T swaps its last two axes\n"
      "  TYPE:SHAPE[:T]         random data, as in bf16:16x4096\n"
      "The types are %s.\n\n"
      "  b.scale=VALUE          scales for blocks of b, as it is after :T; likewise a.scale\n"
      "  b.zero=VALUE           zero points, subtracted first\n"
      "  b.block=128x1          the rows and columns of one block; by default inferred from the shapes\n"
      "  a.rows=VALUE           gathers a: its row i is the stored row that this index names; likewise a.columns, "
      "b.rows\n"
      "  offsets=VALUE          each group's end, as i32 or i64: in M if b has three axes, else in K\n\n",
      type_names());
  for (const flag *f = flags; f < flags + COUNT(flags); f++) {
    printf("  %-22s %s\n", format_text("%s %s", f->name, f->argument), f->help);
  }
}

static void answer_questions(const char *word) {
  if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
    print_help();
  } else if (strcmp(word, "--version") == 0) {
    printf("epigemm %s\n", eg_version());
  } else {
    return;
  }
  exit(EXIT_SUCCESS);
}

// An epilogue may begin with a minus sign, so only -o is short. Underscores count as hyphens, as options are spelt
// with them elsewhere.
static const flag *find_flag(const char *word) {
  if (strncmp(word, "--", 2) != 0 && strcmp(word, "-o") != 0) return NULL;
  char *name = format_text("%.*s", (int)strcspn(word, "="), word);
  for (char *c = strchr(name, '_'); c; c = strchr(c, '_')) *c = '-';
  for (const flag *f = flags; f < flags + COUNT(flags); f++) {
    if (strcmp(f->name, name) == 0) return f;
  }
  bad_input("there is no option '%s'; see epigemm --help", word);
}

static int read_count(const flag *f, const char *text) {
  char *end = NULL;
  const long long count = strtoll(text, &end, 10);
  if (*end || count < 0 || count > INT_MAX) {
    bad_input("%s needs a whole number from 0 to %d, not '%s'", f->name, INT_MAX, text);
  }
  return (int)count;
}

static void set_flag(request *self, const flag *f, const char *text) {
  void *member = (char *)self + f->offset;
  if (f->kind == SWITCH) {
    if (text) bad_input("%s takes no value", f->name);
    *(int *)member = 1;
    return;
  }
  if (!text || !*text) bad_input("%s needs a value: %s", f->name, f->argument);
  if (f->kind == TYPE && !eg_type_from_name(text)) bad_input("there is no type '%s'; there are %s", text, type_names());
  if (f->kind == TYPE) *(eg_type *)member = eg_type_from_name(text);
  if (f->kind == TEXT) *(const char **)member = text;
  if (f->kind == INT) *(int *)member = read_count(f, text);
  if (f->kind == INT64) *(int64_t *)member = read_count(f, text);
}

static command find_command(const char *word) {
  for (int i = 0; word && i < COUNT(commands); i++) {
    if (strcmp(word, commands[i].name) == 0) return commands[i].command;
  }
  bad_input("%s; there are run, explain, emit, tune, cache and info; see epigemm --help",
            word ? format_text("there is no command '%s'", word) : "a command is missing");
}

static void check_request(const request *self) {
  if (self->command == CACHE) return;
  if (self->command == INFO) {
    if (self->epilogue) bad_input("info takes no arguments, but got '%s'", self->epilogue);
    return;
  }
  const char *text = self->epilogue;
  if (!text || ((*text == 'a' || *text == 'b') && (text[1] == '=' || text[1] == '.') && !strstr(text, "accum"))) {
    bad_input("the epilogue is missing: it comes before the values, and the plain product is 'accum'");
  }
  if (self->source + self->json + self->dot + self->estimate > 1) {
    bad_input("choose one of --source, --json, --dot and --estimate");
  }
  if (self->command == EMIT && (!self->format || !self->name || !self->output)) {
    bad_input("emit needs %s", !self->format ? "--format c or --format pytorch"
                               : !self->name ? "--name NAME"
                                             : "-o DIR");
  }
  if (self->format && strcmp(self->format, "c") != 0 && strcmp(self->format, "pytorch") != 0) {
    bad_input("there is no format '%s'; there are c and pytorch", self->format);
  }
}

request parse_command_line(int count, char **words) {
  for (int i = 1; i < count; i++) answer_questions(words[i]);
  request self = {find_command(count > 1 ? words[1] : NULL), .options.size = sizeof(eg_options)};
  self.values = allocate((size_t)count, sizeof *self.values);
  for (int i = 2; i < count; i++) {
    const flag *f = find_flag(words[i]);
    if (!f) {
      *(self.epilogue || self.command == CACHE ? &self.values[self.value_count++] : &self.epilogue) = words[i];
      continue;
    }
    if (!(f->commands & (int)self.command)) bad_input("%s does not go with %s", f->name, words[1]);
    const char *equals = strchr(words[i], '=');
    set_flag(&self, f, equals ? equals + 1 : f->kind != SWITCH && i + 1 < count ? words[++i] : NULL);
  }
  check_request(&self);
  return self;
}
