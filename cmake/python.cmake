# The Python package, importable from <build>/python.
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "The wheel needs Python's C headers (on Debian and Ubuntu, the python3-dev package).")
  endif()
  message(WARNING "Python 3.10 or later with its C headers was not found, so the Python package is left out.")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/epigemm)
file(GLOB extension_sources CONFIGURE_DEPENDS python/native/*.c)
if(extension_sources)
  add_library(epigemm_python MODULE ${extension_sources})
  target_compile_definitions(epigemm_python PRIVATE Py_LIMITED_API=0x030A0000)
  target_link_libraries(epigemm_python PRIVATE epigemm_static Python::Module)
  target_link_options(epigemm_python PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(epigemm_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                                                  LIBRARY_OUTPUT_DIRECTORY ${package})
endif()

# Links, not copies, so that an edit to the Python source needs no build.
file(GLOB_RECURSE old_links ${package}/*.py ${package}/*.pyi)
if(old_links)
  file(REMOVE ${old_links})
endif()
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/epigemm python/epigemm/*.py
     python/epigemm/*.pyi)
foreach(module IN LISTS modules)
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/epigemm/${module} ${package}/${module} SYMBOLIC COPY_ON_ERROR)
endforeach()

# torch.compile finds a back end by its entry point, which only an installer would write. The distribution has a name
# of its own, so that pip does not take the build folder for an installed epigemm.
if(NOT SKBUILD)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
  file(READ pyproject.toml settings)
  string(REGEX MATCH "torch_dynamo_backends]\nepigemm = \"([^\"]+)\"" entry "${settings}")
  set(distribution ${PROJECT_BINARY_DIR}/python/epigemm_build-0.dist-info)
  file(WRITE ${distribution}/METADATA "Metadata-Version: 2.1\nName: epigemm-build\nVersion: 0\n")
  file(WRITE ${distribution}/entry_points.txt "[torch_dynamo_backends]\nepigemm = ${CMAKE_MATCH_1}\n")
endif()
