// The language from text to graph: what is accepted, the types and shapes it gives, its guards and its errors.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "lang/program.h"

#define F16 "a=f16:6x8 b=f16:8x12 "
#define I8 "a=i8:6x8 b=i8:8x12 "

static eg_scope scope;
static int failures;

// Arguments are written as `name=type:2x3`; a host scalar is `name=type`, and an output's buffer `>name=type`.
typedef struct job {
  const char *text, *arguments;
  const eg_program *program;
  eg_graph *graph;
} job;

static eg_argument_type read_argument(const char *arguments, const char *name, eg_view *view) {
  const char *at = strstr(eg_format(&scope, " %s", arguments), eg_format(&scope, " %s=", name));
  if (!at) return (eg_argument_type){EG_NO_TYPE};
  at += strlen(name) + 2;
  int length = (int)strcspn(at, ": ");
  eg_argument_type type = {eg_type_from_name(eg_format(&scope, "%.*s", length, at)), 0, at[length] != ':'};
  for (at += length; *at == ':' || *at == 'x'; at += 1 + strspn(at + 1, "0123456789")) {
    view->shape[type.rank++] = strtoll(eg_format(&scope, "%.*s", (int)strspn(at + 1, "0123456789"), at + 1), NULL, 10);
  }
  int64_t stride = 1;
  for (int axis = type.rank - 1; axis >= 0; stride *= view->shape[axis--]) view->strides[axis] = stride;
  return type;
}

static eg_call read_call(const eg_program *program, const char *arguments, eg_argument_type *types) {
  eg_view *views = EG_NEW(&scope, eg_view, 2 + EG_MAX_INPUTS + EG_MAX_OUTPUTS);
  for (int i = 0; i < 2 + program->input_count + program->output_count; i++) {
    int output = i - 2 - program->input_count;
    const char *name = i == 0 ? "a" : "b";
    if (i >= 2) name = output < 0 ? program->inputs[i - 2] : eg_format(&scope, ">%s", program->outputs[output]);
    types[i] = read_argument(arguments, name, &views[i]);
  }
  return (eg_call){views};
}

static void build(eg_scope *in, void *context) {
  job *work = context;
  eg_argument_type types[2 + EG_MAX_INPUTS + EG_MAX_OUTPUTS];
  work->program = eg_parse(in, work->text);
  eg_syms *syms = eg_syms_new(in, read_call(work->program, work->arguments, types), false);
  work->graph =
      eg_type_program(syms, work->program, types, &(eg_metadata){.part_count = {1, 1}, .parts[1][0].values = 1}, NULL);
}

static void expect(bool holds, const char *text, const char *wanted, const char *found) {
  if (holds) return;
  failures++;
  printf("FAILED: %.200s\nwanted: %s\nfound: %s\n\n", text, wanted, found);
}

// The rule that lowering relies on: sizes that meet are one formula, or 1.
static void check_sizes(const job *work) {
  for (int i = 0; i < work->graph->node_count; i++) {
    const eg_node *node = work->graph->nodes[i];
    for (int j = 0; j < node->arg_count; j++) {
      expect(node->id == i && node->args[j]->id < i, work->text, "operands first", "another order");
      for (int back = 1; eg_node_is_elementwise(node) && back <= EG_MAX_RANK; back++) {
        eg_sym size = eg_size_from_end(node->args[j], back);
        expect(size == EG_SYM_ONE || size == eg_size_from_end(node, back), work->text, "one formula", "two");
      }
    }
  }
}

static job built(const char *text, const char *arguments) {
  job work = {text, arguments};
  if (eg_scope_try(&scope, build, &work) != EG_OK) {
    expect(false, text, "a graph", eg_last_error());
    exit(1);
  }
  check_sizes(&work);
  return work;
}

// The outputs' names, types and shapes for these arguments, or "replan" if a guard fails.
static const char *outputs_for(const job *work, const char *arguments) {
  eg_argument_type types[2 + EG_MAX_INPUTS + EG_MAX_OUTPUTS];
  eg_call call = read_call(work->program, arguments, types);
  eg_syms syms = *work->graph->syms;
  syms.example_values = EG_NEW(&scope, int64_t, (size_t)syms.count);
  if (!eg_evaluate(syms.formulas, 0, syms.count, &call, syms.example_values)) return "overflow";
  for (int i = 0; i < syms.guard_count; i++) {
    if (!syms.example_values[syms.guards[i].holds]) return "replan";
  }
  eg_text text = {&scope};
  for (int i = 0; i < work->graph->output_count; i++) {
    const eg_output *output = &work->graph->outputs[i];
    eg_text_add(&text, "%s%s:%s%s", i ? " " : "", output->name, eg_type_name(output->type),
                eg_shape_text(&syms, &output->value->shape));
  }
  return eg_text_string(&text);
}

static void serves(const char *text, const char *example, const char *later, const char *wanted) {
  job work = built(text, example);
  const char *found = outputs_for(&work, later);
  expect(strcmp(found, wanted) == 0, text, wanted, found);
}

static void gives(const char *text, const char *arguments, const char *wanted) {
  serves(text, arguments, arguments, wanted);
}

static void means(const char *text, const char *plain) {
  const char *arguments = F16 "bias=f16:12 int=f32 \xce\xb1=f32";
  const char *found = eg_graph_text(built(text, arguments).graph);
  const char *wanted = eg_graph_text(built(plain, arguments).graph);
  expect(strcmp(found, wanted) == 0, text, wanted, found);
}

static void fails(eg_status wanted, const char *text, const char *arguments, const char *message) {
  job work = {text, arguments};
  eg_status status = eg_scope_try(&scope, build, &work);
  expect(status == wanted && strstr(eg_last_error(), message), text, message, status ? eg_last_error() : "a graph");
}

static void refuses(const char *text, const char *message) { fails(EG_INVALID, text, F16 "v=f32:6", message); }

static void test_text_as_people_have_it(void) {
  const char *plain = "D = relu(accum + bias)";
  means("\xef\xbb\xbf\r\n\tD = relu(accum +\r\n  bias)  # caf\xe9\r\n", plain);
  means("D = relu(accum \\\r\n +\xc2\xa0 bias);", plain);
  means(
      "  def f(accum: Tensor, *, bias: 'x[1]' , unused: dict[str, int]) -> tuple[A, B]:\n"
      "    r'''It's\n \"here\".'''\n    D: Tensor = epigemm.relu(x=accum + bias,)\n    return (D)\n",
      plain);
  means("lambda accum, bias: relu(accum + bias)", "relu(accum + bias)");
  means("dead = exp(missing)\nD = accum\nD += bias\nD = relu(D)", "D = accum + bias; D = relu(D)");
  means("x, y = accum, bias\nx, y = y, x\nx - y", "bias - accum");
  means("(x, [y, z]), = [(accum, (bias, 2))]; x * y * z", "accum * bias * 2");
  means("-accum ** 2 - 1_0.e-1 - 0x10 * 2 ** -1", "((-(accum * accum)) - 1.0) - 8.0");
  means("accum * int + \xce\xb1", "(accum * int) + \xce\xb1");
  means("chunk(accum, 2)[-1]", "accum[..., 6:]");
  means("accum[:, ::-1][:, ::-1][None][0]", "accum");
  means("clamp(accum, max=inf) / 4", "minimum(accum, 1e999) * 0.25");
  means("leaky_relu(cast(accum, 'bf16'))", "leaky_relu(cast(accum, bf16), slope=0.01)");
  means("permute(permute(accum, (1, 0)), [-1, 0])", "reshape(reshape(accum, (-1, 3, 4)), (-1, 12))");
  gives("sum = sum(accum); sum", F16, "sum:f32[]");

  const eg_program *program = eg_parse(&scope, "def f(accum, p, q):\n t = r; a = cast(s * q, f16)\n return a, a, -a");
  const char *found =
      eg_format(&scope, "%d %s %s, %d %s %s, %s %s %s", program->input_count, program->inputs[0], program->inputs[1],
                program->unused_input_count, program->unused_inputs[0], program->unused_inputs[1], program->outputs[0],
                program->outputs[1], program->outputs[2]);
  expect(strcmp(found, "2 q s, 2 p r, a a1 D2") == 0, "names", "2 q s, 2 p r, a a1 D2", found);
}

static void test_output_types(void) {
  gives(NULL, "a=e4m3:6x8 b=e5m2:8x12", "D:bf16[6, 12]");
  gives("accum + 1, accum * 1.0, accum / 2, accum > 0", I8, "D0:i32[6, 12] D1:f32[6, 12] D2:f32[6, 12] D3:bool[6, 12]");
  gives("accum * s, accum * t", I8 "s=i64 t=f64", "D0:i32[6, 12] D1:f32[6, 12]");
  gives("~(accum > 0) & m, m + m", F16 "m=bool:12", "D0:bool[6, 12] D1:i32[12]");
  gives("accum", F16 ">D=e5m2", "D:e5m2[6, 12]");
  gives("cast(accum, i8)[:, :3], cast(accum, i8) + 0.5", F16, "D0:i8[6, 3] D1:f16[6, 12]");
  gives("m = max(accum, dim=-1, keepdim=True); m + 1, accum - m", F16, "D0:f32[6, 1] D1:f16[6, 12]");
  gives("m = mean(accum, dim=1, keepdim=True); m, accum - m", "a=f16:1x8 b=f16:8x1", "m:f32[1, 1] D1:f16[1, 1]");
  gives("stack([min(accum, dim=0), max(accum, dim=0)], -1)", F16, "D:f32[12, 2]");
  gives("argmax(accum), softmax(accum, 0), sum(accum > 0, dim=[0])", F16, "D0:i32[] D1:f16[6, 12] D2:i32[12]");
  gives("Q, S = quantize(accum, e4m3, block=5)", F16, "Q:e4m3[6, 12] S:f32[6, 3]");
  gives("quantize(accum, i8)", F16, "D0:i8[6, 12] D1:f32[6, 1]");
}

static void test_later_calls(void) {
  const char *one_row = "a=f16:1x8 b=f16:8x12 s=f32:1x1 c=f32:1x12";
  serves("accum * (s * c)", one_row, "a=f16:5x9 b=f16:9x12 s=f32:5x1 c=f32:1x12", "D:f16[5, 12]");
  serves("accum * (s * c)", one_row, "a=f16:5x9 b=f16:9x12 s=f32:1x1 c=f32:1x12", "D:f16[5, 12]");
  serves("accum * s", one_row, "a=f16:5x8 b=f16:8x12 s=f32:4x1", "replan");
  serves("accum * s", one_row, "a=f16:1x8 b=f16:8x12 s=f32:4x1", "replan");
  serves("accum + c", one_row, "a=f16:5x8 b=f16:8x12 c=f32:5x12", "replan");
  serves("accum * s, s", one_row, "a=f16:5x8 b=f16:8x12 s=f32:1x1", "D0:f16[5, 12] D1:f16[1, 1]");
  serves("accum * v[:, None]", "a=f16:12x8 b=f16:8x12 v=f32:12", F16 "v=f32:6", "D:f16[6, 12]");
  serves("accum", F16, "a=f16:6x8 b=f16:8x13", "replan");
  serves("accum", F16, "a=f16:6x8 b=f16:9x12", "replan");
  serves("accum", "a=f16:1x6x8 b=f16:1x8x12", "a=f16:1x6x8 b=f16:3x8x12", "D:f16[3, 6, 12]");
  serves("accum", "a=f16:1x6x8 b=f16:1x8x12", "a=f16:2x6x8 b=f16:3x8x12", "replan");
  serves("accum[1:-1:2], accum[-2::-3], accum[4]", F16, "a=f16:9x8 b=f16:8x12",
         "D0:f16[4, 12] D1:f16[3, 12] D2:f16[12]");
  serves("accum[1:-1:2], accum[-2::-3]", F16, "a=f16:0x8 b=f16:8x12", "D0:f16[0, 12] D1:f16[0, 12]");
  serves("accum[4]", F16, "a=f16:4x8 b=f16:8x12", "replan");
  serves("reshape(accum, (-1, 2, 6, 2))", F16, "a=f16:10x8 b=f16:8x12", "D:f16[5, 2, 6, 2]");
  serves("reshape(accum, (-1, 2, 6, 2))", F16, "a=f16:7x8 b=f16:8x12", "replan");
  serves("reshape(accum, (8, 9))", F16, "a=f16:7x8 b=f16:8x12", "replan");
  serves("concat([accum, c], 0)", F16 "c=f16:2x12", "a=f16:7x8 b=f16:8x12 c=f16:3x12", "D:f16[10, 12]");
}

static void test_errors(void) {
  refuses("x = 1\r\n\t\xc3\xa9 = gleu(x)",
          "line 2: there is no operation 'gleu'; did you mean gelu?\n   \xc3\xa9 = gleu(x)\n       ^");
  refuses("# nothing", "empty");
  refuses("relu(accum", "never closed");
  refuses("accum \xe2\x88\x92 1", "unexpected character");
  refuses("accum + \xff", "not UTF-8");
  refuses("2accum", "not a number");
  refuses("accum +", "the statement ends");
  refuses("accum if v else 0", "where(");
  refuses("0 < accum < 1", "do not chain");
  refuses("accum.sum()", "no methods");
  refuses("max(accum, 0)", "maximum");
  refuses("sum(accum, axis=0)", "did you mean dim?");
  refuses("sum(accum, dim=2)", "no axis 2");
  refuses("sum(accum, dim=v)", "'dim' must be");
  refuses("cast(accum, float16)", "did you mean f16?");
  refuses("x, y, z = chunk(accum, 2)", "3 names cannot unpack 2 values");
  refuses("x y, z = 1, 2", "expected");
  refuses("chunk(accum, 2) + 1", "not a tuple");
  refuses("chunk(accum, 5)", "equal parts");
  refuses("return accum\nx = 1", "follow 'return'");
  refuses("accum + b", "no input may be named 'b'");
  refuses("accum + v", "accum is [6, 12] and v is [6]");
  refuses("accum & 1", "integers or bools");
  refuses("cast(col_index(), i64) < 2 ** 63", "does not fit i64");
  refuses("unflatten(accum, 1, (-1, 5))", "cannot");
  refuses("flatten(accum, 1, 0)", "start_dim");
  refuses("reshape(accum, (-1, 5))", "cannot reshape [6, 12] to [-1, 5]");
  refuses("permute(accum, (0, 0))", "axes once");
  refuses("concat([accum, accum[1:]], 1)", "cannot join the shapes [6, 12] and [5, 12]");
  refuses("accum[::0]", "step");
  refuses("accum[0, 0, 0]", "too many indices");
  fails(EG_INVALID, "cast(accum, i8)", F16 ">D=f16", "the buffer passed for it is f16");
  fails(EG_INVALID, "accum", "a=f64:6x8 b=f64:8x12", "astype");
  fails(EG_INVALID, "accum", "a=f16:6x8 b=bf16:8x12", "a is f16 and b is bf16");
  fails(EG_INVALID, "accum", "a=f16 b=f16:8x12", "a needs an axis");
  fails(EG_INVALID, "accum", "a=f16:6x8 b=f16:12x8", "pass b transposed");
  fails(EG_INVALID, "accum", "a=f16:2x6x8 b=f16:3x8x12", "batch dimensions");
  gives("accum", "a=f16:6x8 b=i4:8x12", "D:f16[6, 12]");
}

static const char *repeated(const char *first, const char *piece, int count, const char *last) {
  eg_text text = {&scope};
  eg_text_add(&text, "%s", first);
  for (int i = 0; i < count; i++) eg_text_add(&text, "%s", piece);
  eg_text_add(&text, "%s", last);
  return eg_text_string(&text);
}

static void test_limits(void) {
  gives(repeated("x = accum\n", "x = x * x + bias\n", 2000, "x"), F16 "bias=f32:12", "x:f16[6, 12]");
  gives(repeated("x = bias\n", "x = x * x\n", 100, "accum + x"), F16 "bias=f32:12", "D:f16[6, 12]");
  fails(EG_UNSUPPORTED, repeated("accum", " + 1", EG_MAX_NODES, ""), F16, "operations");
  fails(EG_UNSUPPORTED, repeated("accum", " ", EG_MAX_TEXT_BYTES, ""), F16, "bytes");
  fails(EG_UNSUPPORTED, repeated("", "(", 100000, ""), F16, "nesting");
  fails(EG_UNSUPPORTED, repeated("", "-", 100000, "accum"), F16, "nesting");
  fails(EG_UNSUPPORTED, repeated("t = accum\n", "t = t, t\n", 100, "return t[0]"), F16, "outputs");
  fails(EG_UNSUPPORTED, repeated("accum", "[None]", EG_MAX_RANK, ""), F16, "axes");
}

// Every prefix of a program, and the program without each byte, is either valid or refused cleanly.
static void test_damaged_text(void) {
  const char *text =
      "def f(accum: T, v) -> T:\n '''d'''\n (g, u), k = chunk(accum[..., ::-1], 2), 0x2 ** 3\n g *= u.5e-1\n";
  const char *valid =
      "x, y = chunk(accum * v[:, None], 2); x -= sum(y, dim=(0, -1)); quantize(stack([x, y], 0), i8, 4)";
  const char *const texts[] = {text, valid};
  for (int t = 0; t < EG_COUNT(texts); t++) {
    for (int i = 0; i < 2 * (int)strlen(texts[t]); i++) {
      job work = {eg_format(&scope, "%.*s%s", i / 2, texts[t], i % 2 ? texts[t] + i / 2 + 1 : ""), F16 "v=f32:6"};
      eg_status status = eg_scope_try(&scope, build, &work);
      expect(status == EG_OK || strchr(eg_last_error(), '^'), work.text, "a caret", eg_last_error());
      if (status == EG_OK) check_sizes(&work);
    }
  }
}

static void run_tests(eg_scope *in, void *context) {
  (void)in, (void)context;
  test_text_as_people_have_it();
  test_output_types();
  test_later_calls();
  test_errors();
  test_limits();
  test_damaged_text();
}

int main(void) {
  expect(eg_scope_try(&scope, run_tests, NULL) == EG_OK, "the tests", "no error", eg_last_error());
  eg_scope_free(&scope);
  return failures != 0;
}
