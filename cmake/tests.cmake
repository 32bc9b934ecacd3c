# One program for each tests/c/test_*.c. They see the library's internals, and share the folder's other C files.
file(GLOB test_programs CONFIGURE_DEPENDS tests/c/test_*.c)
file(GLOB test_support CONFIGURE_DEPENDS tests/c/*.c)
list(FILTER test_support EXCLUDE REGEX "/test_[^/]*$")

# As an archive, so that a test links only the layers it uses.
add_library(epigemm_internal STATIC ${test_support})
target_link_libraries(epigemm_internal PUBLIC epigemm_objects)
target_compile_definitions(epigemm_internal PUBLIC EG_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                                   EG_BINARY_DIR="${PROJECT_BINARY_DIR}")

foreach(program IN LISTS test_programs)
  cmake_path(GET program STEM name)
  add_executable(${name} ${program})
  target_link_libraries(${name} PRIVATE epigemm_internal)
  target_compile_options(${name} PRIVATE -UNDEBUG)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300
                                          ENVIRONMENT EPIGEMM_CACHE_DIR=${PROJECT_BINARY_DIR}/cache)
endforeach()
target_link_options(test_allocations PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=asprintf)
target_link_options(test_allocations PRIVATE LINKER:--wrap=eg_fence_heap)
target_link_options(test_search PRIVATE LINKER:--wrap=realpath,--wrap=__realpath_chk)
target_link_options(test_serving PRIVATE LINKER:--wrap=eg_module_compile,--wrap=eg_gpu_open)

# One program for each tests/fuzz/fuzz_NAME.c. As a test it replays the inputs in tests/fixtures/NAME.
file(GLOB fuzz_programs CONFIGURE_DEPENDS tests/fuzz/fuzz_*.c)
foreach(program IN LISTS fuzz_programs)
  cmake_path(GET program STEM name)
  add_executable(${name} ${program})
  target_link_libraries(${name} PRIVATE epigemm_internal)
  target_compile_options(${name} PRIVATE -UNDEBUG)
  if(EPIGEMM_FUZZ)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(${name} PRIVATE tests/fuzz/replay.c)
  endif()
  string(REPLACE fuzz_ tests/fixtures/ folder ${name})
  file(GLOB seeds CONFIGURE_DEPENDS ${folder}/*)
  add_test(NAME ${name} COMMAND ${name} ${seeds})
endforeach()
if(EPIGEMM_FUZZ)
  # Clang takes many minutes to optimise the vector loops once they are instrumented.
  file(GLOB vector_loops src/cpu/isa_*.c)
  set_source_files_properties(${vector_loops} PROPERTIES COMPILE_OPTIONS "-O0;-fno-sanitize=fuzzer-no-link")
endif()
target_sources(fuzz_npy PRIVATE cli/npy.c cli/array.c cli/convert.c)
target_include_directories(fuzz_npy PRIVATE cli)
