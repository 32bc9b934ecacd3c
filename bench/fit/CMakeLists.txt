# The Python extension again, from the same objects but with constants that can be written. It is never installed.
set(other_objects "$<FILTER:$<TARGET_OBJECTS:epigemm_objects>,EXCLUDE,/src/cuda/fitted\\.c>")
add_library(epigemm_fitting MODULE fitted.c $<TARGET_OBJECTS:epigemm_python> ${other_objects})
target_include_directories(epigemm_fitting PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(epigemm_fitting PRIVATE ${system_libraries} Python::Module)
set_target_properties(epigemm_fitting PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so)
