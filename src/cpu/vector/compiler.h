// Requests that GCC and Clang spell differently.
#ifndef EG_CPU_VECTOR_COMPILER_H
#define EG_CPU_VECTOR_COMPILER_H

#define EG_INLINE static inline __attribute__((always_inline))
#define EG_PRAGMA(text) _Pragma(#text)

// Functions between EG_BEGIN_TARGET and EG_END_TARGET are compiled for processors with these features. EG_UNROLL
// unrolls the next loop fully, once inlining has made its count a constant.
#ifdef __clang__
#define EG_BEGIN_TARGET(features) \
  EG_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define EG_END_TARGET EG_PRAGMA(clang attribute pop)
#define EG_UNROLL EG_PRAGMA(clang loop unroll(full))
#else
#define EG_BEGIN_TARGET(features) EG_PRAGMA(GCC push_options) EG_PRAGMA(GCC target(features))
#define EG_END_TARGET EG_PRAGMA(GCC pop_options)
#define EG_UNROLL EG_PRAGMA(GCC unroll 32)
#endif

// With a sanitizer's check at every access, all the inlined and unrolled copies would take minutes to compile.
#ifdef __has_feature
#define EG_HAS_FEATURE(feature) __has_feature(feature)
#else
#define EG_HAS_FEATURE(feature) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || EG_HAS_FEATURE(address_sanitizer) || \
    EG_HAS_FEATURE(thread_sanitizer)
#undef EG_INLINE
#define EG_INLINE static inline
#undef EG_UNROLL
#define EG_UNROLL
#endif

#endif
