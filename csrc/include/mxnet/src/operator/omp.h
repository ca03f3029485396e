// A plugin is built without OpenMP, unless CXX asks for it. Its parallel loops then have one
// thread.
#pragma once

#ifdef _OPENMP
#include_next <omp.h>
#else
inline int omp_get_thread_num() { return 0; }
inline int omp_get_num_threads() { return 1; }
inline int omp_get_max_threads() { return 1; }
inline int omp_get_num_procs() { return 1; }
inline int omp_in_parallel() { return 0; }
inline void omp_set_num_threads(int) {}
#endif
