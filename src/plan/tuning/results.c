#include "plan/tuning/results.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define TITLE "epigemm tuning "
#define BOM "\xef\xbb\xbf"

enum { CHECKSUM_BYTES = 17, MOST_DIGITS = 15 };  // a checksum ends with a tab
enum { DEVICE, TARGET, ARGUMENTS, OPTIONS, EPILOGUE, KERNEL, TIME, DEFAULT_KERNEL, DEFAULT_TIME, CANDIDATES, FIELDS };

static bool is_printable(char c) { return c >= ' ' && c <= '~'; }

const char *eg_escape(eg_scope *scope, const char *text) {
  eg_text escaped = {scope};
  for (const char *c = text; *c; c++) {
    if (is_printable(*c) && *c != '\\') {
      eg_text_add_bytes(&escaped, c, 1);
    } else {
      eg_text_add(&escaped, "\\x%02x", (unsigned char)*c);
    }
  }
  return eg_text_string(&escaped);
}

// FNV-1a. It is part of the format, so it may never change.
static const char *checksum_of(eg_scope *scope, const char *bytes, size_t count) {
  uint64_t hash = 0xcbf29ce484222325U;
  for (size_t i = 0; i < count; i++) hash = (hash ^ (unsigned char)bytes[i]) * 0x100000001b3U;
  return eg_format(scope, "%016" PRIx64, hash);
}

static const char *key_of(eg_scope *scope, const eg_tuning_result *result) {
  return eg_format(scope, "%s\t%s\t%s\t%s\t%s\t", result->device, result->target, result->arguments, result->options,
                   result->epilogue);
}

// ---- Reading ----

static bool is_space(char c) { return c == ' ' || c == '\t'; }

// Takes a line off the text, without the spaces around it, which no checksum covers. It ends with LF, CRLF or CR.
static eg_bytes take_line(eg_bytes *text) {
  const char *start = text->data, *limit = start + text->count, *end = start;
  while (end < limit && *end != '\n' && *end != '\r') end++;
  const bool is_crlf = limit - end >= 2 && end[0] == '\r' && end[1] == '\n';
  const char *next = end + (end < limit) + is_crlf;
  *text = (eg_bytes){next, (size_t)(limit - next)};
  while (start < end && is_space(*start)) start++;
  while (start < end && is_space(end[-1])) end--;
  return (eg_bytes){start, (size_t)(end - start)};
}

// Passes over blank lines, but counts them. The line is empty at the text's end.
static eg_bytes take_filled_line(eg_bytes *text, int *number) {
  eg_bytes line = {text->data, 0};
  while (text->count && !line.count) {
    line = take_line(text);
    ++*number;
  }
  return line;
}

static bool starts_with(eg_bytes line, const char *start) {
  return line.count >= strlen(start) && memcmp(line.data, start, strlen(start)) == 0;
}

static bool line_is(eg_bytes line, const char *text) { return line.count == strlen(text) && starts_with(line, text); }

// Negative if the text is no whole number.
static double read_number(const char *text) {
  const size_t digits = strspn(text, "0123456789");
  return digits > 0 && digits <= MOST_DIGITS && !text[digits] ? (double)strtoll(text, NULL, 10) : -1;
}

static bool split_fields(char *text, size_t bytes, const char *fields[FIELDS]) {
  int count = 1;
  fields[0] = text;
  for (char *c = text; c < text + bytes; c++) {
    if (is_printable(*c)) continue;
    if (*c != '\t' || count == FIELDS) return false;
    *c = '\0';
    fields[count++] = c + 1;
  }
  return count == FIELDS;
}

static bool read_result(eg_scope *scope, eg_bytes line, eg_tuning_result *result) {
  if (line.count <= CHECKSUM_BYTES) return false;
  const char *body = (const char *)line.data + CHECKSUM_BYTES, *field[FIELDS] = {0};
  const size_t bytes = line.count - CHECKSUM_BYTES;
  if (body[-1] != '\t' || !starts_with(line, checksum_of(scope, body, bytes))) return false;
  if (!split_fields(memcpy(EG_NEW(scope, char, bytes + 1), body, bytes), bytes, field)) return false;
  const double candidates = read_number(field[CANDIDATES]);
  if (candidates < 0 || candidates > INT32_MAX) return false;
  *result = (eg_tuning_result){.size = sizeof *result,
                               .device = field[DEVICE],
                               .target = field[TARGET],
                               .arguments = field[ARGUMENTS],
                               .options = field[OPTIONS],
                               .epilogue = field[EPILOGUE],
                               .kernel = field[KERNEL],
                               .default_kernel = field[DEFAULT_KERNEL],
                               .microseconds = read_number(field[TIME]) / 1000,
                               .default_microseconds = read_number(field[DEFAULT_TIME]) / 1000,
                               .candidates = (int)candidates};
  return result->microseconds >= 0 && result->default_microseconds >= 0;
}

void eg_salvage_results(eg_scope *scope, eg_bytes text, eg_result_list *list) {
  while (text.count) {
    eg_tuning_result result;
    if (read_result(scope, take_line(&text), &result)) *EG_PUSH(scope, list->results, list->count) = result;
  }
}

static void check_title(eg_scope *scope, eg_bytes title, const char *name) {
  if (starts_with(title, "\xff\xfe") || starts_with(title, "\xfe\xff")) {
    eg_raise(scope, EG_INVALID, "%s is in UTF-16: save it as UTF-8 or ASCII", name);
  }
  if (!starts_with(title, TITLE)) eg_raise(scope, EG_INVALID, "%s is not a file of tuning results", name);
  if (!line_is(title, TITLE EG_RESULTS_FORMAT)) {
    eg_raise(scope, EG_INVALID,
             "%s is not in format " EG_RESULTS_FORMAT ", the newest that epigemm " EG_VERSION " reads", name);
  }
}

void eg_read_results(eg_scope *scope, eg_bytes text, const char *name, eg_result_list *list) {
  if (starts_with(text, BOM)) text = (eg_bytes){(const char *)text.data + strlen(BOM), text.count - strlen(BOM)};
  int number = 0;
  check_title(scope, take_filled_line(&text, &number), name);
  for (int count = 0;; count++) {
    const eg_bytes line = take_filled_line(&text, &number);
    if (!line.count) eg_raise(scope, EG_INVALID, "%s is cut short after line %d", name, number);
    if (line_is(line, eg_format(scope, "end %d", count))) break;
    if (!read_result(scope, line, EG_PUSH(scope, list->results, list->count))) {
      eg_raise(scope, EG_INVALID, "%s is damaged at line %d", name, number);
    }
  }
  if (take_filled_line(&text, &number).count) {
    eg_raise(scope, EG_INVALID, "%s is damaged at line %d: it goes on after its end", name, number);
  }
}

const eg_tuning_result *eg_find_result(eg_scope *scope, eg_bytes text, const eg_tuning_result *wanted) {
  const char *key = key_of(scope, wanted);
  const size_t key_bytes = strlen(key);
  eg_tuning_result *result = EG_NEW(scope, eg_tuning_result, 1);
  while (text.count) {
    const eg_bytes line = take_line(&text);
    if (line.count < CHECKSUM_BYTES + key_bytes) continue;
    const bool matches = memcmp((const char *)line.data + CHECKSUM_BYTES, key, key_bytes) == 0;
    if (matches && read_result(scope, line, result)) return result;
  }
  return NULL;
}

// ---- Writing ----

typedef struct keyed {
  const char *key;
  const eg_tuning_result *result;
} keyed;

static int by_key_then_position(const void *left, const void *right) {
  const keyed *x = left, *y = right;
  const int order = strcmp(x->key, y->key);
  return order ? order : (x->result > y->result) - (x->result < y->result);
}

static long long nanoseconds(double microseconds) { return llround(microseconds * 1000); }

eg_bytes eg_write_results(eg_scope *scope, eg_result_list list) {
  keyed *sorted = EG_NEW(scope, keyed, list.count);
  for (int i = 0; i < list.count; i++) sorted[i] = (keyed){key_of(scope, &list.results[i]), &list.results[i]};
  qsort(sorted, (size_t)list.count, sizeof *sorted, by_key_then_position);
  eg_text text = {scope};
  eg_text_add(&text, TITLE EG_RESULTS_FORMAT "\n");
  int written = 0;
  for (int i = 0; i < list.count; i++) {
    if (i + 1 < list.count && strcmp(sorted[i].key, sorted[i + 1].key) == 0) continue;
    const eg_tuning_result *result = sorted[i].result;
    const char *body =
        eg_format(scope, "%s%s\t%lld\t%s\t%lld\t%d", sorted[i].key, result->kernel, nanoseconds(result->microseconds),
                  result->default_kernel, nanoseconds(result->default_microseconds), result->candidates);
    eg_text_add(&text, "%s\t%s\n", checksum_of(scope, body, strlen(body)), body);
    written++;
  }
  eg_text_add(&text, "end %d\n", written);
  return (eg_bytes){text.data, text.length};
}
