// epigemm: a matrix product and a formula on its result, compiled into one kernel.
//
// Every struct begins with its own size, which the caller sets to sizeof; any other member left zero takes its
// default. Every function may be called from any thread. One that fails writes nothing to the caller's tensors and
// leaves a message for eg_last_error.
#ifndef EPIGEMM_H
#define EPIGEMM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef EG_API
#define EG_API __attribute__((visibility("default")))
#endif

#define EG_VERSION "0.1.0"

// The headers of emitted projects repeat this part, and a program may include any number of them.
#ifndef EG_TYPES_DEFINED
#define EG_TYPES_DEFINED

#define EG_MAX_RANK 8

typedef enum eg_status {
  EG_OK = 0,
  EG_INVALID = 1,      // the arguments or the epilogue break a rule
  EG_REPLAN = 2,       // this plan does not serve these arguments: make a plan from them
  EG_UNSUPPORTED = 3,  // valid, but past a limit of this release
  EG_UNAVAILABLE = 4,  // no GPU, driver or NVRTC
  EG_NO_MEMORY = 5,
  EG_DEVICE_ERROR = 6,  // the driver reported a failure
  EG_IO_ERROR = 7,
  EG_INTERNAL = 8,  // a bug in epigemm
} eg_status;

typedef enum eg_type {
  EG_NO_TYPE = 0,
  EG_F32 = 1,
  EG_F16 = 2,
  EG_BF16 = 3,
  EG_E4M3 = 4,
  EG_E5M2 = 5,
  EG_I8 = 6,
  EG_U8 = 7,
  EG_I4 = 8,  // b only: two per byte along K, low nibble first
  EG_U4 = 9,
  EG_I32 = 10,
  EG_I64 = 11,
  EG_F64 = 12,
  EG_BOOL = 13,  // one byte
  EG_I16 = 14,
  EG_U16 = 15,
  EG_U32 = 16,
  EG_U64 = 17,
  EG_E2M1 = 18,  // b only, packed like EG_I4: the FP4 of MXFP4 and NVFP4
  EG_NF4 = 19,   // likewise: the 16 values of bitsandbytes' NormalFloat
  EG_E8M0 = 20,  // scales only: 2^(code - 127), or NaN for 255
} eg_type;

typedef enum eg_device { EG_CPU = 0, EG_CUDA = 1 } eg_device;

// A view of the caller's memory. An input of rank 0 on the CPU is a host scalar, read when the plan is run.
typedef struct eg_tensor {
  size_t size;
  const char *name;  // "a", "b", "offsets", or a name in the epilogue; an output without one is bound by its position
  void *data;
  eg_type type;  // an output without a type counts as not passed
  eg_device device;
  int device_index;
  int rank;
  const int64_t *shape;
  const int64_t *strides;  // in elements; NULL means packed and row-major

  // For a and b only. Element [..., i, j] stands for (stored - zero) * scale, with both read at
  // [..., i / block[0], j / block[1]]. A block of 0 spans its axis. `zero` may be NULL; their names are not read.
  const struct eg_tensor *scale, *zero;
  int64_t block[2];

  // For an a or b of two axes: row i of the operand, or with an index_axis of 1 its column i, is the stored one
  // index[i], or zeros if there is none. The index is i32 or i64 with one axis, or NULL; its name is not read.
  const struct eg_tensor *index;
  int index_axis;
} eg_tensor;

// Outputs are needed only to run. Those left out elsewhere are taken to be packed, row-major and 256-byte aligned.
typedef struct eg_arguments {
  size_t size;
  const eg_tensor *inputs;  // a, b, the epilogue's inputs and, for a grouped product, "offsets", in any order
  int input_count;
  const eg_tensor *outputs;
  int output_count;
} eg_arguments;

typedef struct eg_output_info {
  size_t size;
  const char *name;  // owned by the plan
  eg_type type;
  int rank;
  int64_t shape[EG_MAX_RANK];
} eg_output_info;

#endif  // EG_TYPES_DEFINED

// Called on the planning thread while it tunes. The activities are "compiling", "timing" and "checking"; each ends with
// done == total, unless planning fails.
typedef void eg_progress(void *context, const char *activity, int done, int total);

typedef struct eg_options {
  size_t size;
  const char *target;   // "cpu", "sm_80", "sm_86", "sm_89", "sm_90a"...; by default the operands' device
  eg_type out_dtype;    // for outputs whose type nothing else decides
  int fast_accum;       // FP8: leave partial sums in the tensor cores' short accumulator
  int tf32;             // f32: round the operands to tf32
  int precise;          // libm's accuracy in every function
  int batch_invariant;  // a row's bits depend neither on M nor on its position
  int debug;            // line information in the kernels; launches print their arguments
  int64_t max_m;        // compile the kernels that are best for every M up to this
  const char *allow;    // POSIX extended regular expressions, searched for in kernel names
  const char *deny;
  int max_candidates;
  int tune;      // unless a winner is stored, time the best candidates on scratch tensors, and store the fastest
  void *stream;  // the caller's: tuning waits for it, and fails if it is being captured
  eg_progress *progress;
  void *progress_context;
  int dynamic;  // sizes will vary: compile a few kernels that serve them all, at the first call
} eg_options;

// ---- Problems ----

// What is to be computed: the epilogue, the options and the kinds of the operands. It has no sizes and never changes.
typedef struct eg_problem eg_problem;

#define EG_MAX_B_PARTS 8
#define EG_MAX_PROBLEM_INPUTS 200

// What a tensor's type and shape do not say about a, or a part of b. All zero is a plain matrix.
typedef struct eg_operand_kind {
  size_t size;
  eg_type packed;  // b only: the type of 4-bit weights
  int has_scale, has_zero;
  int64_t block[2];  // as in eg_tensor
  int has_index, index_axis;
} eg_operand_kind;

typedef struct eg_declaration {
  size_t size;
  const char *epilogue;       // NULL is "accum"
  const eg_options *options;  // may be NULL; `stream` and `progress` are no part of a problem
  const eg_operand_kind *a;   // NULL is a plain one
  const eg_operand_kind *b;   // its parts, side by side along N, named "b", "b[1]", "b[2]"...; NULL for plain ones
  int b_count;                // 0 is 1
  int grouped;                // whether "offsets" are passed
  const char *const *tensors, *const *scalars;  // the epilogue's inputs, in the order that you like
  int tensor_count, scalar_count;
  int summed;  // a has as many parts as b, named "a", "a[1]"..., and accum is a @ b + a[1] @ b[1] + ...; all are plain
} eg_declaration;

// Each gives a problem with one reference, which keeps none of these pointers. `infer` declares what the examples show.
EG_API eg_status eg_problem_create(const eg_declaration *declaration, const eg_problem **problem);
EG_API eg_status eg_problem_infer(const char *epilogue, const eg_arguments *examples, const eg_options *options,
                                  const eg_problem **problem);
EG_API eg_status eg_problem_parse(const char *text, const eg_problem **problem);

// The first problem, with the second's epilogue after its own. The second's leading tensors stand for the first's
// outputs, as they are before they are stored; its other inputs are added, and its operands and options are ignored.
EG_API eg_status eg_problem_append(const eg_problem *first, const eg_problem *second, const eg_problem **problem);

// Adds a reference and returns the problem; drops one, and frees the problem with the last. Both accept NULL.
EG_API const eg_problem *eg_problem_retain(const eg_problem *problem);
EG_API void eg_problem_destroy(const eg_problem *problem);

// These belong to the problem. The text is what eg_problem_parse reads, in this release and later ones. Equal problems
// have equal texts. It is printable ASCII that needs no escape within a string of C, Python or JSON.
EG_API const char *eg_problem_text(const eg_problem *problem);
EG_API const eg_declaration *eg_problem_declaration(const eg_problem *problem);  // with no NULL in it; b_count >= 1

// The inputs as one flat list: a's parts, b's, the declared tensors, "offsets", then "a.scale", "a.zero", "a.index",
// "b.scale"..., "b[1].scale"..., and last the declared scalars. A name is NULL if the index is out of range.
EG_API int eg_problem_input_count(const eg_problem *problem);
EG_API const char *eg_problem_input_name(const eg_problem *problem, int index);
EG_API int eg_problem_output_count(const eg_problem *problem);
EG_API const char *eg_problem_output_name(const eg_problem *problem, int index);

// Room for eg_problem_arrange. Only `size` need be set, and only `arguments` is meant to be read or changed.
typedef struct eg_arrangement {
  size_t size;
  eg_arguments arguments;  // without outputs; add them
  eg_tensor tensors[EG_MAX_PROBLEM_INPUTS];
  int64_t shapes[EG_MAX_B_PARTS][EG_MAX_RANK], strides[EG_MAX_B_PARTS][EG_MAX_RANK];
} eg_arrangement;

// Makes arguments of that flat list: names the tensors, joins scales, zero points and indices to their operands, and
// views packed weights, which are passed as u8 [..., N, ceil(K / 2)], as [..., K, N] with a's K. It allocates nothing,
// and the result points to the inputs' shapes and strides.
EG_API eg_status eg_problem_arrange(const eg_problem *problem, const eg_tensor *inputs, int count,
                                    eg_arrangement *arrangement);

// ---- Questions. They compile nothing, need neither a GPU nor NVRTC, and read no `data`, which may be NULL. ----

// A formula is a Python expression of integers, `inputs[i].shape[j]` (of the flat list), terms, min and max.
typedef struct eg_output_shape {
  eg_output_info info;  // for these arguments
  const char *formulas[EG_MAX_RANK];
} eg_output_shape;

typedef struct eg_condition {
  const char *formula, *rule;  // the second is for people
} eg_condition;

// Only the library makes the answers' structs, and later releases may add members. An answer outlives its problem.
typedef struct eg_shapes {
  size_t size;
  int output_count, term_count, condition_count;
  const eg_output_shape *const *outputs;
  const char *const *terms;               // formulas that later ones use as t0, t1...
  const eg_condition *const *conditions;  // under these, the formulas serve all valid calls of these types and ranks
} eg_shapes;

EG_API eg_status eg_problem_shapes(const eg_problem *problem, const eg_arguments *arguments, eg_shapes **shapes);
EG_API void eg_shapes_destroy(eg_shapes *shapes);  // accepts NULL

// A kernel that could compute the product.
typedef struct eg_candidate {
  const char *name;     // what the options allow and deny search
  double microseconds;  // the cost model's estimate
  const char *dropped;  // why it cannot be used, or NULL; if it does not fit the GPU, nothing but the name is set

  const char *family;    // "hopper", "mma" or "cpu"
  const char *schedule;  // of hopper "shared", "pingpong" or "single"; of mma "multistage"; of cpu the instruction set
  int tile[3];           // a block's rows and columns, and the K of a step; on the CPU the microkernel's, and 1
  int cluster[2];        // the blocks along M and N that share their loads
  int warps;             // that multiply; 0 on the CPU
  int k_split;           // the blocks of one launch that share a tile's K
  int swapped;           // it computes the transposed product
  int copies[2];         // it first copies a, or b, into aligned lines
  int loads_elementwise;
  int late_scales;  // the scales multiply sums, and not weights
  int spread;       // the blocks that hold a reduced row between them; 1 if the kernel spreads none
  int stream_k;     // all blocks share the steps of the tiles that would leave the last wave partly empty
  int indexed;      // it loads a gathered operand by its index, with no copy
  int table_pairs;  // of every four pairs of 4-bit weights, those that it looks up in shared memory
} eg_candidate;

typedef struct eg_estimate {
  size_t size;
  const char *target;
  double microseconds;  // of all launches; on the CPU only a rough figure
  int launches;
  size_t workspace_bytes;
  int candidate_count, dropped_count;
  const eg_candidate *const *candidates;  // the usable ones, best first, and then the dropped ones
} eg_estimate;

// What a plan for these arguments would be without tuning. A `target` that is not NULL overrules the problem's, and
// need not be present.
EG_API eg_status eg_problem_estimate(const eg_problem *problem, const eg_arguments *arguments, const char *target,
                                     eg_estimate **estimate);
EG_API void eg_estimate_destroy(eg_estimate *estimate);  // accepts NULL

// A GPU that kernels can be made for, as the cost model knows its typical card.
typedef struct eg_target_info {
  size_t size;
  const char *name;  // "sm_90a"
  int capability;    // 90
  int processors;
  double bytes_per_microsecond;  // of memory
  int widest_tile;               // the most columns whose reduction can feed arithmetic within the product's kernel
  int widest_row;  // the same for a whole row, which several tiles may share; the estimate says whether a plan does so
} eg_target_info;

// The targets are numbered from 0, oldest first.
EG_API int eg_target_count(void);
EG_API eg_status eg_target_get_info(int index, eg_target_info *info);

// The best target whose code a card of this compute capability (90 for 9.0) runs; NULL if it is too old.
EG_API const char *eg_target_for_capability(int capability);

// ---- Plans ----

typedef struct eg_plan eg_plan;

// Checks, chooses and compiles, so it may block for a second, or several with `tune`. Only the examples' layout is
// used, never their contents. A NULL epilogue is "accum"; options may be NULL. The plan is immutable and keeps none of
// these pointers.
EG_API eg_status eg_plan_create(const char *epilogue, const eg_arguments *examples, const eg_options *options,
                                eg_plan **plan);

// The same for a problem. Of `tuning`, which may be NULL, only the stream and the progress are read.
EG_API eg_status eg_problem_plan(const eg_problem *problem, const eg_arguments *examples, const eg_options *tuning,
                                 eg_plan **plan);

// Accepts NULL. Kernels stay loaded, so work in flight and captured graphs are unharmed.
EG_API void eg_plan_destroy(eg_plan *plan);

EG_API int eg_plan_output_count(const eg_plan *plan);

// These three never allocate or compile. They return EG_REPLAN when one of the plan's guards fails.
EG_API eg_status eg_plan_output_info(const eg_plan *plan, const eg_arguments *arguments, int index,
                                     eg_output_info *info);
EG_API eg_status eg_plan_workspace_size(const eg_plan *plan, const eg_arguments *arguments, size_t *bytes);

// On a GPU this queues work on the stream (a CUstream or cudaStream_t) and returns; it is safe under graph capture.
// On the CPU it returns when the outputs are written. The workspace lives on the operands' device; its contents and
// alignment do not matter, but calls that may overlap in time each need their own.
EG_API eg_status eg_plan_run(const eg_plan *plan, const eg_arguments *arguments, void *workspace,
                             size_t workspace_bytes, void *stream);

typedef enum eg_description {
  EG_DESCRIBE_TEXT = 0,        // the epilogue, stages, kernels, guards and candidates, for people
  EG_DESCRIBE_JSON = 1,        // the same for programs
  EG_DESCRIBE_DOT = 2,         // the stages as a Graphviz picture
  EG_DESCRIBE_SOURCE = 3,      // the whole source of every kernel
  EG_DESCRIBE_KERNEL = 4,      // the name of the kernel that computes the examples' product
  EG_DESCRIBE_CANDIDATES = 5,  // the kernels that could, best first, one name a line
  EG_DESCRIBE_TUNING = 6,      // the default's and the winner's times; empty if tuning had no part in the choice
} eg_description;

// The text belongs to the plan. Its wording, and kernel names, may change between releases.
EG_API eg_status eg_plan_describe(const eg_plan *plan, eg_description what, const char **text);

// The number of launches for arguments like the examples.
EG_API int eg_plan_launches(const eg_plan *plan);

typedef struct eg_check_report {
  size_t size;
  int64_t elements;   // of all outputs
  int64_t compared;   // all of them, unless the product takes over 2^36 multiplications: then a sample of rows
  int64_t undecided;  // compared, but rounding allows any value there, as after dividing by what may be zero
  int64_t wrong;
  char first_wrong[256];  // where it is, what it holds and what it should; empty if none is wrong
} eg_check_report;

// Compares the outputs of a run with a slow float64 evaluation of the epilogue, allowing for rounding. All tensors
// must be on the host, and inputs must hold what they did before the run. Wrong elements are reported, not a failure.
EG_API eg_status eg_plan_check(const eg_plan *plan, const eg_arguments *arguments, eg_check_report *report);

// ---- The plan cache ----

// A plan for one exact layout of the arguments, with what a caller needs to allocate. Only the library makes this
// struct, and later releases may add members.
typedef struct eg_cached_plan {
  size_t size;
  const eg_plan *plan;
  uint64_t id;  // no other has it in this process, so a binding can keep data of its own under it
  size_t workspace_bytes;
  int output_count;
  const eg_output_info *const *outputs;
} eg_cached_plan;

typedef struct eg_lookup {
  size_t size;
  const eg_plan *first;  // a plan of the same problem, which is taken if it serves the arguments; may be NULL
  int only_known;        // give EG_REPLAN for a layout that the cache does not hold, rather than plan or wait
  void *stream;          // these three are as in eg_options
  eg_progress *progress;
  void *progress_context;
} eg_lookup;

// Finds the plan for these arguments, or makes it. `lookup` may be NULL. Outputs that are left out are taken to be
// packed, row-major and 256-byte aligned; if running then gives EG_REPLAN, find again with the outputs.
// The result stays valid until it is released, whatever the cache drops meanwhile.
EG_API eg_status eg_plan_cache_find(const eg_problem *problem, const eg_arguments *arguments, const eg_lookup *lookup,
                                    const eg_cached_plan **found);
EG_API void eg_plan_cache_release(const eg_cached_plan *found);  // accepts NULL

// Compiles the kernels that eg_plan_cache_find would now compile for such arguments, whose data may be NULL. It times,
// loads and decides nothing, and uses no stream, so other threads can do this ahead of a call.
EG_API eg_status eg_problem_compile(const eg_problem *problem, const eg_arguments *arguments);

// Drops the plans that were used longest ago until the rest fit. The limit starts at 32 MiB.
EG_API void eg_plan_cache_set_limit(size_t bytes);

typedef struct eg_plan_cache_info {
  size_t size;
  size_t bytes, limit;
  size_t history_bytes;  // what is kept beyond the limit, so that a dropped plan is made again with the same kernels
  int64_t layouts, plans;
  int64_t plans_made;  // since the process began
} eg_plan_cache_info;
EG_API eg_status eg_plan_cache_get_info(eg_plan_cache_info *info);

// ---- Gradients ----

// An epilogue's reverse-mode derivative, as two more epilogues. They serve any M, K and batch sizes with which the
// arguments broadcast as the examples do. Only the library makes this struct, and later releases may add members.
typedef struct eg_derivative {
  size_t size;

  // Takes the epilogue's arguments and gives its outputs, and then one more if a value has to be saved.
  const char *forward;
  int forward_output_count;
  const char *const *saved;  // by output of `forward`: the input of `backward` that takes it, or NULL

  // Takes the epilogue's arguments, what was saved, and the outputs' gradients. NULL if nothing is left to compute.
  const char *backward;
  int output_count;              // of the epilogue
  const char *const *gradients;  // by output: the input of `backward` that takes its gradient, or NULL if it has none
  int read_count;
  const char *const *reads;  // the epilogue's inputs whose contents it reads; of a, b and the others only shapes count

  // By wanted name, where its gradient is: the next output of `backward`, one of `gradients`, or NULL for none.
  const char *const *results;

  // The two epilogues as problems, with the problem's operands. The backward's declared tensors are the problem's, then
  // what is saved, then the gradients that are not ignored. It lacks the options that choose among kernels.
  const eg_problem *forward_problem, *backward_problem;

  // By wanted name, where groups split M: the gradient of what per_group gives each row, or NULL. Summed over each
  // group's rows, it adds to `results`. Those that are new outputs of `backward` follow the others.
  const char *const *row_results;
} eg_derivative;

// `wanted` names "accum" and floating inputs. Bit i of `ignored` says that output i gets no gradient this time, which
// changes only `backward` and `results`. Of the examples only types and shapes are read. Nothing is compiled.
// With "accum.scale" wanted too, an f16 gradient of accum is kept in range by dividing it by that f32 result.
EG_API eg_status eg_derivative_create(const char *epilogue, const eg_arguments *examples, const eg_options *options,
                                      const char *const *wanted, int wanted_count, uint64_t ignored,
                                      eg_derivative **derivative);
EG_API eg_status eg_problem_derivative(const eg_problem *problem, const eg_arguments *examples,
                                       const char *const *wanted, int wanted_count, uint64_t ignored,
                                       eg_derivative **derivative);

// Accepts NULL. Drops its references to the two problems.
EG_API void eg_derivative_destroy(eg_derivative *derivative);

// ---- PyTorch ----

// Defines an operator by its schema in the namespace "epigemm". Returns whether to give it the library's kernels.
typedef int eg_torch_definer(void *context, const char *schema);

// Registers the operators torch.ops.epigemm.* with the libtorch that the process has loaded, 2.10 or later, so that it
// can run AOTInductor packages that call them. Later calls do nothing. `define` is for bindings, and else NULL.
EG_API eg_status eg_torch_register(eg_torch_definer *define, void *context);

// ---- Export ----

typedef enum eg_emit_format {
  EG_EMIT_C = 0,        // NAME.h and NAME.c, which need only the driver
  EG_EMIT_PYTORCH = 1,  // a project that pip installs as the module NAME
} eg_emit_format;

// Writes a GPU plan as source code that needs neither epigemm nor NVRTC, making the directory if need be. It compiles
// one more variant, for any strides and alignment. The name must be an identifier. If a file is in the way that an
// earlier call did not write, or that has been changed since, nothing is written.
EG_API eg_status eg_plan_emit(const eg_plan *plan, eg_emit_format format, const char *name, const char *directory);

// ---- The cache ----

// The texts are printable ASCII: every other byte, and a backslash, is written as \xHH.
typedef struct eg_tuning_result {
  size_t size;
  const char *device, *target;
  const char *arguments, *options, *epilogue;  // the problem
  const char *kernel, *default_kernel;         // the winner, and the cost model's choice
  double microseconds, default_microseconds;
  int candidates;  // that were timed
} eg_tuning_result;

// Visits each stored tuning result. It and its texts last until the visitor returns.
typedef void eg_tuning_visitor(void *context, const eg_tuning_result *result);
EG_API eg_status eg_cache_list(eg_tuning_visitor *visitor, void *context);

// Both move tuning results, all or none, and count them; `count` may be NULL. An imported result replaces a stored one
// for the same device and problem.
EG_API eg_status eg_cache_export(const char *path, int *count);
EG_API eg_status eg_cache_import(const char *path, int *count);

typedef enum eg_cache_part { EG_CACHE_ALL = 0, EG_CACHE_KERNELS = 1, EG_CACHE_TUNING = 2 } eg_cache_part;
EG_API eg_status eg_cache_clear(eg_cache_part part);

// ---- Errors and types ----

// The message of this thread's last failure; it stays valid until the thread's next call.
EG_API const char *eg_last_error(void);

EG_API const char *eg_version(void);
EG_API const char *eg_type_name(eg_type type);       // "bf16"; NULL for no type
EG_API eg_type eg_type_from_name(const char *name);  // EG_NO_TYPE if unknown
EG_API int eg_type_bits(eg_type type);

// Converts `count` packed elements in host memory, rounding as the epilogue's `cast` does. The arrays may not overlap.
EG_API eg_status eg_convert(eg_type to_type, void *to, eg_type from_type, const void *from, int64_t count);

// ---- Devices, for programs that use no other CUDA library ----

typedef struct eg_device_info {
  size_t size;
  char name[128];
  char target[16];  // what eg_options.target defaults to
  int processors;   // multiprocessors (in a green context, its own), or threads on the CPU
  int64_t memory_bytes;
} eg_device_info;

// EG_UNAVAILABLE, with a count of 0, says why there is no GPU.
EG_API eg_status eg_gpu_count(int *count);
EG_API eg_status eg_device_get_info(eg_device device, int index, eg_device_info *info);
EG_API eg_status eg_gpu_allocate(int index, size_t bytes, void **memory);
EG_API eg_status eg_gpu_free(int index, void *memory);

// Either side may be host memory. Both calls block; the copy follows earlier work on the default stream.
EG_API eg_status eg_gpu_copy(int index, void *to, const void *from, size_t bytes);
EG_API eg_status eg_gpu_synchronize(int index);

// Makes later work on `stream` wait for the work that is now queued on `other`. Does not block.
EG_API eg_status eg_gpu_stream_wait(int index, void *stream, void *other);
EG_API eg_status eg_gpu_stream_is_capturing(int index, void *stream, int *capturing);

// Adds a directory to search for NVRTC, such as a Python wheel's. It comes after EPIGEMM_NVRTC and a copy that the
// process has loaded, and before the loader's path and the toolkit. The first NVRTC found serves the whole process.
EG_API eg_status eg_nvrtc_add_directory(const char *path);

#ifdef __cplusplus
}
#endif

#endif
