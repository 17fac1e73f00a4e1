# A bare-metal image for QEMU's mps2-an386. WORK holds the packages `cartpole` and `motor`, and calls.h.
cmake_minimum_required(VERSION 3.16)
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(image LANGUAGES C)

add_subdirectory("${WORK}/cartpole" cartpole)
add_subdirectory("${WORK}/motor" motor)

add_executable(image board.c main.c)
target_include_directories(image PRIVATE "${WORK}")
target_compile_options(image PRIVATE -O2)
target_link_libraries(image PRIVATE ctrlgen::cartpole ctrlgen::motor)
target_link_options(image PRIVATE -nostartfiles "-T${CMAKE_CURRENT_SOURCE_DIR}/memory.ld")
