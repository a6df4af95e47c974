# With railmpi's bin on the PATH: cmake -B build && cmake --build build && ctest --test-dir build
cmake_minimum_required(VERSION 3.12)
project(sums C CXX Fortran)
find_package(MPI REQUIRED)
enable_testing()

function(add_sum language source)
  add_executable(sum_${language} ${source})
  target_link_libraries(sum_${language} MPI::MPI_${language})
  add_test(NAME ${language} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 3 $<TARGET_FILE:sum_${language}>)
  set_tests_properties(${language} PROPERTIES PASS_REGULAR_EXPRESSION "the ranks add up to 3" TIMEOUT 60)
endfunction()

add_sum(C sum.c)
add_sum(CXX sum.cpp)
add_sum(Fortran sum.f90)
