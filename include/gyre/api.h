/** @file
 * Linkage macros that every public header uses. */
#ifndef GYRE_API_H
#define GYRE_API_H

#if !defined __cplusplus && __STDC_VERSION__ < 202311L
#error "gyre needs C23: compile with -std=gnu23, on GCC 16 or Clang 22"
#endif

#ifdef __cplusplus
#define GYRE_API extern "C" __attribute__((visibility("default")))
#else
#define GYRE_API extern __attribute__((visibility("default")))
#endif

#endif
