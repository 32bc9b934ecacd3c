// Any bytes as a .npy file: the reader refuses them, or gives an array that can be written and read back unchanged.
// This file stands in for cli/common.c, so that a refusal returns here and each block has its exact size.
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "convert.h"
#include "fuzz.h"
#include "npy.h"

static jmp_buf on_refusal;
static void *blocks[256];
static int block_count;

void *allocate(size_t count, size_t item_bytes) {
  assert(block_count < COUNT(blocks));
  void *memory = calloc(count, item_bytes);
  assert(memory);
  return blocks[block_count++] = memory;
}

void release(void *memory) { (void)memory; }
void must(eg_status status) { assert(status == EG_OK); }

static char *format_list(const char *format, va_list arguments) {
  assert(block_count < COUNT(blocks));
  char *text = NULL;
  assert(vasprintf(&text, format, arguments) >= 0);
  return blocks[block_count++] = text;
}

char *format_text(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = format_list(format, arguments);
  va_end(arguments);
  return text;
}

void quit(int code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = format_list(format, arguments);
  va_end(arguments);
  assert(code == EXIT_BAD_INPUT && strstr(message, "'input'"));
  longjmp(on_refusal, 1);
}

// A real file, since the reader compares its length with the shape.
static FILE *new_file(void) {
  FILE *file = fdopen(memfd_create("npy", MFD_CLOEXEC), "w+b");
  assert(file);
  return file;
}

static void write_and_read_back(array first) {
  if (eg_type_bits(first.type) <= 16) convert_array(&first, EG_F32);
  FILE *file = new_file();
  assert(write_npy(file, &first));
  rewind(file);
  const array second = read_npy(file, "copy", "copy", EG_NO_TYPE, true);
  assert(second.type == first.type && second.rank == first.rank);
  assert(memcmp(second.shape, first.shape, sizeof first.shape) == 0);
  assert(memcmp(second.data, first.data, byte_count(&first)) == 0);
  (void)fclose(file);
}

static void read_as(FILE *file, eg_type declared) {
  rewind(file);
  if (setjmp(on_refusal) == 0) write_and_read_back(read_npy(file, "input", "input", declared, true));
  while (block_count) free(blocks[--block_count]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  FILE *file = new_file();
  assert(fwrite(data, 1, size, file) == size);
  read_as(file, EG_BF16);
  read_as(file, EG_E4M3);
  read_as(file, EG_I4);
  (void)fclose(file);
  return 0;
}
