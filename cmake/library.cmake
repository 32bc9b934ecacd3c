# The library: its objects, and a shared and a static form that both expose only the names in epigemm.h.
find_package(Threads REQUIRED)
set(system_libraries Threads::Threads ${CMAKE_DL_LIBS} m)

file(GLOB_RECURSE embedded CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/cuda/kernels/* src/emit/templates/*)
file(GLOB carried_list CONFIGURE_DEPENDS src/emit/carried.txt)
if(carried_list)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${carried_list})
  file(STRINGS ${carried_list} carried REGEX "^[^#]")
  list(APPEND embedded ${carried})
  list(REMOVE_DUPLICATES embedded)
endif()
list(JOIN embedded "|" embedded_argument)
add_custom_command(
  OUTPUT embedded.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DFILES=${embedded_argument} -DOUTPUT=embedded.c
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${embedded} cmake/embed.cmake
  COMMENT "Embedding kernel sources and templates"
  VERBATIM)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.c)
list(FILTER sources EXCLUDE REGEX "^src/(cuda/kernels|emit/templates)/")
add_library(epigemm_objects OBJECT ${sources} embedded.c)
# PyTorch's errors are exceptions, which unwind through its operator.
set_source_files_properties(src/bindings/torch_op.c PROPERTIES COMPILE_OPTIONS -fexceptions)
target_include_directories(epigemm_objects PUBLIC include src)
target_link_libraries(epigemm_objects PUBLIC ${system_libraries})

add_library(epigemm_shared SHARED $<TARGET_OBJECTS:epigemm_objects>)
# Worker threads and loaded kernels outlive any dlclose.
target_link_options(epigemm_shared PRIVATE LINKER:-z,nodelete)
set_target_properties(epigemm_shared PROPERTIES EXPORT_NAME epigemm VERSION ${PROJECT_VERSION}
                                                SOVERSION ${PROJECT_VERSION_MAJOR})

# An archive ignores visibility, so the objects are merged into one whose hidden symbols are made local.
add_custom_command(
  OUTPUT epigemm.o
  COMMAND ${CMAKE_LINKER} -r -o epigemm.o $<TARGET_OBJECTS:epigemm_objects>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden epigemm.o
  DEPENDS epigemm_objects $<TARGET_OBJECTS:epigemm_objects>
  COMMENT "Merging the library's objects"
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(epigemm_static STATIC epigemm.o)
set_target_properties(epigemm_static PROPERTIES EXPORT_NAME static LINKER_LANGUAGE C)

foreach(library epigemm_shared epigemm_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME epigemm)
  target_link_libraries(${library} PRIVATE ${system_libraries})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
