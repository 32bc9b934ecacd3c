// Moves words into the layouts that the microkernel and the interpreter read. The including file defines
// transpose_square, on LANES vectors, and load_first, which reads from 0 to LANES words and gives zeros for the others.

static void transpose(const eg_word *const *lines, int length, eg_word *to, int64_t stride) {
  int j = 0;
  for (; j + LANES <= length; j += LANES) {
    words square[LANES];
    EG_UNROLL
    for (int i = 0; i < LANES; i++) square[i] = load(lines[i] + j);
    transpose_square(square);
    EG_UNROLL
    for (int i = 0; i < LANES; i++) store(to + (j + i) * stride, square[i]);
  }
  for (; j < length; j++)
    for (int i = 0; i < LANES; i++) to[j * stride + i] = lines[i][j];
}

static void interleave(const eg_word *const *lines, int line_count, int length, eg_word *restrict to) {
  typedef uint16_t aliasing_u16 __attribute__((may_alias));
  if (line_count == 2) {
    const aliasing_u16 *even = (const void *)lines[0], *odd = (const void *)lines[1];
    for (int j = 0; j < length; j++) to[j] = even[j] | (uint32_t)odd[j] << 16;
    return;
  }
  const uint8_t *first = (const void *)lines[0], *second = (const void *)lines[1];
  const uint8_t *third = (const void *)lines[2], *fourth = (const void *)lines[3];
  for (int j = 0; j < length; j++)
    to[j] = first[j] | (uint32_t)second[j] << 8 | (uint32_t)third[j] << 16 | (uint32_t)fourth[j] << 24;
}

// A few lines at a time, so that both the reading and the writing go through whole runs of cache lines.
static void deal(const eg_cpu_lines *lines, eg_word *to, int64_t stride) {
  const eg_cpu_lines from = *lines;
  enum { DEALT_AT_ONCE = 8 };
  const int whole = from.length / KERNEL_COLS * KERNEL_COLS;
  for (int64_t first = 0; first < from.count; first += DEALT_AT_ONCE) {
    const int64_t end = eg_least(first + DEALT_AT_ONCE, from.count);
    eg_word *panel = to;
    for (int col = 0; col < whole; col += KERNEL_COLS, panel += stride) {
      for (int64_t i = first; i < end; i++) {
        const eg_word *line = from.first + i * from.stride + col;
        EG_UNROLL
        for (int j = 0; j < KERNEL_COLS; j += EG_CPU_MOST_LANES)
          eg_cpu_prefetch((intptr_t)(line + j) + DEALT_AT_ONCE * from.stride * (int64_t)sizeof *line);
        EG_UNROLL
        for (int j = 0; j < KERNEL_COLS; j += LANES) store(panel + i * KERNEL_COLS + j, load(line + j));
      }
    }
    for (int j = 0; whole < from.length && j < KERNEL_COLS; j += LANES) {
      const int col = (int)eg_least(whole + j, from.length), count = (int)eg_least(from.length - col, LANES);
      for (int64_t i = first; i < end; i++)
        store(panel + i * KERNEL_COLS + j, load_first(from.first + i * from.stride + col, count));
    }
  }
}

static void copy_lines(const eg_cpu_lines *lines, eg_word *to, int64_t stride) {
  const eg_cpu_lines from = *lines;
  const int whole = from.length / LANES * LANES;
  for (int64_t i = 0; i < from.count; i++, to += stride) {
    const eg_word *line = from.first + i * from.stride;
    for (int j = 0; j < whole; j += LANES) store(to + j, load(line + j));
    if (whole < from.length) store(to + whole, load_first(line + whole, from.length - whole));
  }
}

// Each row may spill into the next, and the last into the padding that follows every register.
static void spread(const eg_word *values, int rows, int cols, eg_word *to) {
  for (int i = 0; i < rows; i++, to += cols) {
    words value = broadcast(values[i]);
    for (int j = 0; j < cols; j += LANES) store(to + j, value);
  }
}
